"""Optional dependencies."""

import importlib
from types import ModuleType


class MissingExtraError(ImportError):
    """A feature needs a package that only one of our extras installs."""


def import_tool(module: str, purpose: str) -> ModuleType:
    """Imports `module` from the `tools` extra, or says in one line that `purpose` needs it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, from the 'tools' extra: "
            "reinstall with it, as in pip install '.[tools]'"
        ) from error
