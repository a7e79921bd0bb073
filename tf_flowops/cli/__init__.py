"""The `tf-flowops` command. Each subcommand is one module."""

import sys

import typer

from tf_flowops.cli._demo import demo
from tf_flowops.cli._estimate import estimate
from tf_flowops.cli._evaluate import evaluate
from tf_flowops.cli._info import info
from tf_flowops.cli._interpolate import interpolate
from tf_flowops.cli._show import show
from tf_flowops.cli._train import train
from tf_flowops.extras import MissingExtraError

# What a user can put right. Anything else is our fault, and keeps its traceback.
USER_MISTAKES = (OSError, ValueError, MissingExtraError)

app = typer.Typer(
    help="Optical flow with TensorFlow and Keras.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(estimate)
app.command()(evaluate)
app.command()(show)
app.command()(interpolate)
app.command()(train)
app.command()(demo)
app.command()(info)


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="tf-flowops")
    except USER_MISTAKES as error:
        sys.exit(f"tf-flowops: {error}")
