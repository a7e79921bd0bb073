"""Optional dependencies."""

import importlib
from types import ModuleType


class MissingExtraError(ImportError):
    """A feature needs a package that only one of our extras installs."""


def import_tool(module: str, purpose: str, extra: str = "tools") -> ModuleType:
    """Imports `module` or says in one line that `purpose` needs `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, from the '{extra}' extra: "
            f"reinstall with it, as in pip install '.[{extra}]'"
        ) from error
