"""A file's folder says what it may touch. `lint-imports` holds the direction of imports."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED_PACKAGES = ("_contract", "_core", "_engine", "_native", "_step")


def folders_open_to(source):
    """The folders of `ops/` from which a source may include."""
    if source.parts[0] != "kernels":
        runs_on_the_cpu = {"cpu"} if source.parts[0] == "tensorflow" else set()
        return {"core", source.parts[0], *runs_on_the_cpu}
    op = "/".join(source.parts[:2])
    if source.name.endswith("_op.cc"):
        return {"core", "tensorflow", op}
    device = source.parts[2]
    return {"core", op, device, f"{op}/{device}"} if device in ("cpu", "cuda") else {"core", op}


def test_includes_point_one_way():
    ops = ROOT / "ops"
    includes = [
        (source.relative_to(ops), Path(name))
        for source in [*ops.rglob("*.h"), *ops.rglob("*.cc")]
        for name in re.findall(r'#include "(.+)"', source.read_text())
        if (ops / name).exists()
    ]
    assert includes
    assert not [pair for pair in includes if str(pair[1].parent) not in folders_open_to(pair[0])]


def imported_names(source):
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_package_imports_the_private_modules_of_another():
    def is_open(name, source):
        parts = name.split(".")
        private = [i for i, part in enumerate(parts) if re.match("_[a-z]", part)]
        owners = [ROOT.joinpath(*parts[:i]) for i in private if parts[i] not in SHARED_PACKAGES]
        return parts[0] != "tf_flowops" or all(owner in source.parents for owner in owners)

    sources = (ROOT / "tf_flowops").rglob("*.py")
    imports = [(name, source) for source in sources for name in imported_names(source)]
    assert imports
    assert not [pair for pair in imports if not is_open(*pair)]
