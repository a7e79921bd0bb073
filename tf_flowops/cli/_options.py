"""Options that several commands have, and what they stand for."""

import sys
from pathlib import Path
from typing import Annotated, Any

import keras
import typer

from tf_flowops import models
from tf_flowops._engine import Job, current_device
from tf_flowops.cli._user_code import import_modules

_SHIPPED = ", ".join(f"'{name}' ({preset.description})" for name, preset in models.TRAINED.items())
MODELS = f"{_SHIPPED}, a .keras file or a RAFT checkpoint."
Model = Annotated[str, typer.Option("--model", "-m", help=MODELS)]
Import = Annotated[
    list[str] | None,
    typer.Option(
        "--import",
        metavar="MODULE",
        callback=import_modules,
        help="A module or .py file with the classes of your own model.",
    ),
]
Iterations = Annotated[
    int | None, typer.Option(min=1, max=1000, help="The model's effort, if not its own.")
]
Scale = Annotated[
    float, typer.Option(help="Resize the frames for the model. Results keep the frames' size.")
]
Xla = Annotated[bool, typer.Option("--xla", help="Compile with XLA even for a short job.")]
MaxMagnitude = Annotated[
    float | None,
    typer.Option(help="The length in pixels that has full colour, if not the longest."),
]
Source = Annotated[
    Path, typer.Argument(help="The first image, a folder of frames, a TIFF stack or a video.")
]
Second = Annotated[Path | None, typer.Argument(help="The second image.")]
Start = Annotated[float, typer.Option(help="Where to start in a video, in seconds.")]
End = Annotated[float | None, typer.Option(help="Where to stop in a video, in seconds.")]
SkipDamaged = Annotated[
    bool, typer.Option("--skip-damaged", help="Go on where a video is cut off or damaged.")
]
Channel = Annotated[
    int | None, typer.Option(min=0, help="Which to read of a TIFF with several, from 0.")
]
Plane = Annotated[int | None, typer.Option(min=0, help="Likewise, of its planes in depth.")]
Quality = Annotated[int, typer.Option(min=1, max=100, help="Of a written video.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace another job's results in an output folder.")
]


def load_model(name: str, iterations: int | None) -> keras.Model:
    model = models.load(name)
    if iterations is not None:
        if not hasattr(model, "iterations"):
            raise ValueError(
                f"--iterations is for RAFT and Cascade, but {name} is a {type(model).__name__}"
            )
        model.iterations = iterations
    return model


def estimator(
    name: str, iterations: int | None, scale: float, xla: bool, pairs: int = 0, **options: Any
) -> models.Estimator:
    """For about that many `pairs`, where that is known."""
    job = Job(current_device(), left=pairs)
    is_slow = name == "default" and job.is_long() and not job.device.capability
    if is_slow and "quick" in models.TRAINED:
        print("tf-flowops: on a CPU, --model quick is several times faster", file=sys.stderr)
    return models.Estimator(load_model(name, iterations), scale=scale, xla=xla or None, **options)
