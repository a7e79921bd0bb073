"""`tf-flowops export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tf_flowops import models
from tf_flowops.cli import _options


def export(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", help="A .tflite or .onnx file, or a SavedModel's folder."),
    ],
    size: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="HEIGHT WIDTH", help="Of the frames. A SavedModel may take any."),
    ] = None,
    uncertainty: Annotated[
        bool, typer.Option("--uncertainty", help="Also give the expected error.")
    ] = False,
    weights: Annotated[
        Literal["float32", "float16", "int8"],
        typer.Option(help="Of a .tflite file. float16 is smaller, and int8 faster too."),
    ] = "float32",
    model: _options.Model = "default",
    modules: _options.Import = None,
    iterations: _options.Iterations = None,
) -> None:
    """Writes a model in a form that runs without this package, and checks it."""
    loaded = _options.load_model(model, iterations)
    difference = models.export_checked(loaded, output, size, uncertainty, weights)
    print(f"Wrote {output}: on a trial pair, it is within {difference:.1g} px of the model")
