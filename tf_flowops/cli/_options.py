"""Options that several commands have, and what they stand for."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tensorflow as tf
import typer

from tf_flowops import models

Estimator = Callable[[np.ndarray, np.ndarray], np.ndarray]

Model = Annotated[
    str, typer.Option("--model", "-m", help="'default', a .keras file or a RAFT checkpoint.")
]
Iterations = Annotated[
    int | None, typer.Option(min=1, max=1000, help="RAFT's iterations, if not the model's own.")
]
Xla = Annotated[
    bool, typer.Option("--xla", help="Compile the model for each frame size: for long GPU jobs.")
]
MaxMagnitude = Annotated[
    float | None,
    typer.Option(help="The length in pixels that has full colour, if not each picture's longest."),
]
Source = Annotated[Path, typer.Argument(help="The first image, a folder of frames, or a video.")]
Second = Annotated[Path | None, typer.Argument(help="The second image.")]


def estimator(name: str, iterations: int | None, xla: bool) -> Estimator:
    model: Any = models.load(name)
    if iterations is not None:
        if not isinstance(model, models.RAFT):
            raise ValueError(f"--iterations is for RAFT, but {name} is a {type(model).__name__}")
        model.iterations = iterations
    if xla:
        model = tf.function(model, jit_compile=True, autograph=False)
    return functools.partial(models.estimate, model)


def check_targets(targets: Iterable[Path | None], sources: Iterable[Path | None]) -> None:
    """Refuses to write over an input, or twice to one file."""
    taken = {path.resolve(): "is also an input" for path in sources if path}
    for target in filter(None, targets):
        if target.resolve() in taken:
            raise ValueError(f"{target} {taken[target.resolve()]}: choose another output")
        taken[target.resolve()] = "would be written twice"
