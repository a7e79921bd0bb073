"""`tf-flowops estimate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tf_flowops._jobs import FlowJob, open_footage
from tf_flowops.cli import _options
from tf_flowops.cli._running import plain_warnings, progress_bar
from tf_flowops.io.internal import QUALITY


@plain_warnings()
def estimate(
    source: _options.Source,
    second: _options.Second = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .flo, KITTI .png, .pfm, .npy or .exr file. For a clip, a folder.",
        ),
    ] = None,
    picture: Annotated[
        Path | None,
        typer.Option(
            "--picture", "-p", help="A .png or .jpg to draw in. For a clip, a video or a folder."
        ),
    ] = None,
    backward: Annotated[
        Path | None, typer.Option(help="As --output, for the flow from the second frame back.")
    ] = None,
    occlusion: Annotated[
        Path | None,
        typer.Option(help="A .png, white where the two flows disagree. For a clip, a folder."),
    ] = None,
    uncertainty: Annotated[
        Path | None,
        typer.Option(help="A .npy of the expected error in pixels. For a clip, a folder."),
    ] = None,
    disparity: Annotated[
        Path | None,
        typer.Option(
            help="A .pfm of a left view's disparity to a right one. For a clip, a folder."
        ),
    ] = None,
    flow_format: Annotated[
        Literal["flo", "png", "pfm", "npy", "exr"],
        typer.Option("--format", help="Of a clip's files."),
    ] = "flo",
    beside: Annotated[
        bool, typer.Option("--beside", help="Show the frame to the left of its picture.")
    ] = False,
    max_magnitude: _options.MaxMagnitude = None,
    quality: _options.Quality = QUALITY,
    start: _options.Start = 0.0,
    end: _options.End = None,
    skip_damaged: _options.SkipDamaged = False,
    channel: _options.Channel = None,
    plane: _options.Plane = None,
    overwrite: _options.Overwrite = False,
    model: _options.Model = "default",
    modules: _options.Import = None,
    iterations: _options.Iterations = None,
    scale: _options.Scale = 1.0,
    xla: _options.Xla = False,
) -> None:
    """Estimates the flow between two images, or between the successive frames of a clip."""
    kinds = ("forward", "picture", "backward", "occluded", "uncertainty", "disparity")
    paths = (output, picture, backward, occlusion, uncertainty, disparity)
    outputs = {kind: path for kind, path in zip(kinds, paths, strict=True) if path}
    if not outputs:
        raise ValueError("there is nothing to write: give --output, --picture or both")
    if beside and not picture:
        raise ValueError("--beside needs --picture")
    footage = open_footage(source, second, start, end, skip_damaged, channel, plane)
    job = FlowJob(footage, outputs, flow_format, max_magnitude, beside, quality, overwrite)
    estimator = _options.estimator(model, iterations, scale, xla, pairs=footage.pairs)
    with progress_bar(footage.pairs) as progress:
        rim = job.run(estimator, progress)
    written = ", ".join(map(str, dict.fromkeys(outputs.values())))
    print(f"Wrote {written}" + (f": full colour is {rim:g} px" if rim else ""))
