"""Starts the `tf-flowops` command.

It lies outside the package because `import tf_flowops` loads TensorFlow and builds the library,
which is too late for their settings, too slow for `--help`, and no use in mending the library.
"""

import gc
import os
import sys
from pathlib import Path

# What each command prints for --help, written by `make help`.
HELP = Path(__file__).with_name("help")


def main() -> None:
    arguments = sys.argv[1:] or ["--help"]
    command = arguments[0]
    page = HELP / f"{'tf-flowops' if command == '--help' else command}.txt"
    if "--help" in arguments and page in HELP.iterdir():
        print(page.read_text(encoding="utf-8"), end="")
        return

    os.environ["KERAS_BACKEND"] = "tensorflow"
    # Importing makes many objects that all stay, so looking for garbage only costs time.
    gc.disable()
    if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
        _import_tensorflow_quietly()
    if command in ("info", "build"):
        from tf_flowops_launcher.upkeep import app

        app(arguments, prog_name="tf-flowops")
    try:
        from tf_flowops import cli, tune_xla
    except ImportError as error:
        sys.exit(f"tf-flowops: {error}")
    gc.freeze()
    gc.enable()
    tune_xla()
    cli.main(arguments)


def _import_tensorflow_quietly() -> None:
    """Its libraries write some notices as they load, before they read the log level."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with Path(os.devnull).open("w") as nowhere:
        terminal = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            import tensorflow  # noqa: F401
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
