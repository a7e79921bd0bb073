"""The command as a user starts it, in a process of its own."""

import os
import re
import subprocess
import sys

import pytest
import tensorflow as tf
import typer

import build_ops
from tf_flowops import cli, io
from tf_flowops_launcher import HELP
from tf_flowops_launcher.write_help import help_pages


def launch(*arguments, python=(), **environment):
    inherited = {name: value for name, value in os.environ.items() if "_LOG_" not in name}
    command = [sys.executable, *python, "-m", "tf_flowops_launcher", *map(str, arguments)]
    return subprocess.run(command, env=inherited | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [([], "interpolate"), (["--help"], "estimate"), (["train", "video", "--help"], "--steps")],
)
def test_help_imports_nothing_heavy(arguments, shown):
    result = launch(*arguments, python=["-X", "importtime"])
    assert result.returncode == 0 and shown in result.stdout
    assert not re.search(r"(?m)\| +(tensorflow|numpy|tf_flowops)$", result.stderr)


def test_the_stored_help_is_up_to_date():
    def content(page):
        """Leaves out what differs between versions of Typer: the layout and the names of types."""
        page = page.partition("\n\n")[2]  # the usage line may break inside a word
        page = re.sub(r"\s+", " ", re.sub(r"(?<=[-|])\n *", "", page))
        options_and_choices = re.findall(r"--\w[\w-]*|[\w-]+(?:\|[\w-]+)+", page)
        return options_and_choices, re.findall(r"default: *([^];]*)", page)

    def letters(text):
        return re.sub(r"\W", "", text or "")

    stored = {page.name: page.read_text() for page in HELP.iterdir()}
    expected = {name: content(page) for name, page in help_pages().items()}
    assert {name: content(page) for name, page in stored.items()} == expected, "run make help"
    for name, command in typer.main.get_group(cli.app).commands.items():
        texts = [command.help, *(option.help for option in command.params)]
        page = letters(stored[f"{name}.txt"])
        assert not [text for text in texts if letters(text) not in page], "run make help"


def test_a_command_chooses_its_backend_and_prints_only_its_own_words(tmp_path):
    io.write_flow(tmp_path / "a.flo", tf.ones([4, 4, 2]))
    result = launch("show", tmp_path / "a.flo", KERAS_BACKEND="jax")
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Wrote")


def test_info_names_a_stale_library_and_build_mends_it(tmp_path):
    (tmp_path / build_ops.MANIFEST_NAME).write_text("{}")
    result = launch("info", TF_FLOWOPS_LIBRARY=str(tmp_path))
    assert result.returncode == 1 and tf.__version__ in result.stdout
    assert "holds no build" in result.stdout and "Traceback" not in result.stderr
    result = launch("build", "--output", tmp_path, TF_FLOWOPS_LIBRARY=str(tmp_path))
    assert result.stdout == f"{build_ops.built_library(tmp_path).path}\n", result.stderr


@pytest.mark.parametrize(
    "error", [MemoryError(), tf.errors.ResourceExhaustedError(None, None, "OOM\nin many lines")]
)
@pytest.mark.parametrize(("command", "advice"), [("estimate", "--scale"), ("train", "--size")])
def test_too_little_memory_is_one_line(monkeypatch, error, command, advice):
    def run_out(*arguments, **options):
        raise error

    monkeypatch.setattr(cli, "app", run_out)
    with pytest.raises(SystemExit, match=rf"\Atf-flowops: .* too little memory.*{advice}.*\Z"):
        cli.main([command])
