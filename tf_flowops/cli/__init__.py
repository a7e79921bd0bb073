"""The `tf-flowops` command. Each subcommand is one module."""

import sys

import tensorflow as tf
import typer

from tf_flowops.cli._demo import demo
from tf_flowops.cli._estimate import estimate
from tf_flowops.cli._evaluate import evaluate
from tf_flowops.cli._export import export
from tf_flowops.cli._interpolate import interpolate
from tf_flowops.cli._show import show
from tf_flowops.cli._train import train
from tf_flowops.extras import MissingExtraError
from tf_flowops_launcher.upkeep import SETTINGS, build, info

# What a user can put right. Anything else is our fault, and keeps its traceback.
USER_MISTAKES = (OSError, ValueError, MissingExtraError)

app = typer.Typer(help="Optical flow with TensorFlow and Keras.", **SETTINGS)
app.command()(estimate)
app.command()(evaluate)
app.command()(show)
app.command()(interpolate)
app.command()(train)
app.command()(export)
app.command()(demo)
app.command()(info)
app.command()(build)
for registered in app.registered_commands:  # Typer would cut each summary to one short line
    registered.short_help = (registered.callback.__doc__ or "").partition("\n")[0]


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        app(arguments, prog_name="tf-flowops")
    except USER_MISTAKES as error:
        sys.exit(f"tf-flowops: {error}")
    except (MemoryError, tf.errors.ResourceExhaustedError):
        sys.exit(f"tf-flowops: there is too little memory: {_ways_to_need_less(arguments[0])}")


def _ways_to_need_less(command: str) -> str:
    if command == "train":
        return "try a smaller --batch-size or --size"
    if command in ("estimate", "evaluate", "interpolate"):
        return "try a smaller --scale, such as 0.5, which needs about a quarter as much"
    return "close other programs, and try again"
