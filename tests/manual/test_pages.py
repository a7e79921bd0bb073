"""Runs the code blocks of the README and of every page, in order, as a reader would."""

import ast
import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.stored.record import public_interface
from tests.training.tiny import read_curve
from tf_flowops.cli import main

ROOT = Path(__file__).parents[2]
PAGES = {
    str(path.relative_to(ROOT)): re.findall(r"(?ms)^ *```(\w*)\n(.*?)^ *```$", path.read_text())
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
}
WITH_TINY_NETWORKS = (
    "docs/deployment.md",
    "docs/own_network.md",
    "docs/stereo.md",
    "docs/train_a_model.md",
    "docs/training.md",
)
SMALLER = {
    r"\b(steps|steps_per_epoch|epochs)=[\d_]+": r"\1=1",
    r"\bbatch_size=\d+": "batch_size=1",
    r"\(\d{3}, \d{3}\)|(?<=generated\()(?=\))": "(16, 16)",
    r"Recipe\(": "Recipe(batch_size=1, validation_pairs=1, precision='float32', ",
}
SHORT_RUN = "--batch-size 1 --size 16 16 --validation-pairs 1 --precision float32"


@pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter is deprecated")
@pytest.mark.parametrize("page", [page for page, blocks in PAGES.items() if blocks])
def test_the_examples_run(page, request, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    request.getfixturevalue("tiny_networks" if page in WITH_TINY_NETWORKS else "workspace")
    namespace = {}
    for language, block in PAGES[page]:
        assert language in ("python", "sh", "text", ""), "a language that no test runs"
        if module := re.match(r"# (\w+\.py)\n", block):
            Path(module[1]).write_text(block)
        elif language == "python":
            run_python(block, namespace, page)
        elif language == "sh":
            for line in block.replace("\\\n", "").splitlines():
                if words := shlex.split(line, comments=True):
                    run_command(words) if words[0] == "tf-flowops" else check_command(*words)


def run_python(block, namespace, page):
    for pattern, smaller in SMALLER.items():
        block = re.sub(pattern, smaller, block)
    for statement in ast.parse(block).body:
        exec(compile(ast.Module([statement], []), f"a block of {page}", "exec"), namespace)
        line = block.splitlines()[statement.end_lineno - 1]
        if shape := re.fullmatch(r"(\w+) = .*# (\[[\d, ]+\]).*", line):
            assert list(namespace[shape[1]].shape) == ast.literal_eval(shape[2]), line


def run_command(words):
    if words[1] == "build":  # takes minutes, and has its own test
        return check_command("python", "build_ops.py", *words[2:])
    if words[1] == "train":  # each takes one step, in a new run or in one that it resumes
        folder = Path(words[words.index("-o") + 1])
        step = int(read_curve(folder)[-1]["step"]) + 1 if folder.exists() else 1
        timed = "--length-minutes" in words
        length = ["--length-minutes", "1e-9"] if timed else ["--steps", str(step)]
        words = [*words, *SHORT_RUN.split(), *length]
    with pytest.raises(SystemExit, match=r"^0$"):
        main(words[1:])
    if "-o" in words:
        assert Path(words[words.index("-o") + 1]).exists()


def check_command(program, *arguments):
    """Installs, builds and benchmarks take minutes, so only the names in them are checked."""
    if program == "make":
        assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text()
    elif program == "pytest":
        assert all((ROOT / word).exists() for word in arguments if word.startswith("tests/"))
        options = (ROOT / "tests/conftest.py").read_text()
        assert all(f'"{word}"' in options for word in arguments if word.startswith("--"))
    elif program == ".ci/run":
        assert all(f"\nstage_{name}()" in (ROOT / program).read_text() for name in arguments)
    elif program == "pip":
        for extra in re.fullmatch(r"\.\[(.*)\]", arguments[-1])[1].split(","):
            assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text()
    elif program == "python":
        script = ROOT / (arguments[1].replace(".", "/") if arguments[0] == "-m" else arguments[0])
        source = (
            script / "__main__.py" if script.is_dir() else script.with_suffix(".py")
        ).read_text()
        for option in re.findall(r"--([\w-]+)", " ".join(arguments)):
            assert option in source or option.replace("-", "_") in source
    else:
        assert program == "export", "a command that no test runs or checks"
        name = arguments[0].partition("=")[0]
        sources = (ROOT / path for path in ("build_ops.py", "tf_flowops/_native/__init__.py"))
        assert "FLOWOPS" not in name or any(f'"{name}"' in path.read_text() for path in sources)


def test_the_api_reference_covers_every_public_name():
    pages = "".join(path.read_text() for path in ROOT.glob("docs/api/*.md"))
    shown = tuple(f"{name}." for name in re.findall(r"(?m)^::: (\S+)$", pages))
    names = public_interface()
    for name in names:
        as_op = name.replace("tf_flowops.", "tf_flowops.functional.")
        assert f"{name}.".startswith(shown) or as_op in names, name
