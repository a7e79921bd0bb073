"""The `tf-flowops` command. Each subcommand is one module."""

import os
import sys
from typing import Any, NoReturn

import tensorflow as tf
import typer

from tf_flowops._engine import compilations_done
from tf_flowops._native.xla import tune_xla
from tf_flowops.cli._demo import demo
from tf_flowops.cli._estimate import estimate
from tf_flowops.cli._evaluate import evaluate
from tf_flowops.cli._export import export
from tf_flowops.cli._interpolate import interpolate
from tf_flowops.cli._show import show
from tf_flowops.cli._stabilize import stabilize
from tf_flowops.cli._train import train
from tf_flowops.extras import MissingExtraError

# What a user can put right. Anything else is our fault, and keeps its traceback.
USER_MISTAKES = (OSError, ValueError, MissingExtraError)

app = typer.Typer(
    help="Optical flow with TensorFlow and Keras.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help is the same on every terminal, so it can be stored
)
app.command()(estimate)
app.command()(evaluate)
app.command()(show)
app.command()(interpolate)
app.command()(stabilize)
app.command()(train)
app.command()(export)
app.command()(demo)
for registered in app.registered_commands:  # Typer would cut each summary to one short line
    registered.short_help = (registered.callback.__doc__ or "").partition("\n")[0]


def run() -> NoReturn:
    """`main` as the whole of a process, which then ends without TensorFlow's slow farewells."""
    if sys.argv[1:2] not in (["train"], ["demo"]):
        # cuDNN then plans each convolution in one way, and not in every way that it knows.
        os.environ.setdefault("TF_CUDNN_DETERMINISTIC", "1")
        os.environ.setdefault("TF_CUDNN_USE_AUTOTUNE", "0")
    tune_xla()
    status: Any = 0
    try:
        main()
    except SystemExit as stop:
        status = stop.code
    if sys.argv[1:2] == ["train"]:  # its writers and workers end with the interpreter
        sys.exit(status)
    if isinstance(status, str):
        print(status, file=sys.stderr)
    if not status and tf.config.get_visible_devices("GPU"):
        compilations_done()  # for the next command, which finds them on disk
    os._exit(1 if isinstance(status, str) else status or 0)


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        try:
            app(arguments, prog_name="tf-flowops")
        finally:
            sys.stdout.flush()
    except USER_MISTAKES as error:
        sys.exit(f"tf-flowops: {error}")
    except (MemoryError, tf.errors.ResourceExhaustedError):
        sys.exit(f"tf-flowops: there is too little memory: {_ways_to_need_less(arguments[0])}")


def _ways_to_need_less(command: str) -> str:
    if command == "train":
        return "try a smaller --batch-size or --size"
    if command in ("estimate", "evaluate", "interpolate", "stabilize"):
        return "try a smaller --scale, such as 0.5, which needs about a quarter as much"
    return "close other programs, and try again"
