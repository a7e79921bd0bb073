"""`tf-flowops estimate`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tf_flowops import io, viz
from tf_flowops._core.files import extension
from tf_flowops.cli import _options
from tf_flowops.cli._clips import read_pairs
from tf_flowops.io.internal import WRITABLE_EXTENSIONS


def estimate(
    source: _options.Source,
    second: _options.Second = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A .flo, KITTI .png, .pfm or .npy file. For a clip, a folder."
        ),
    ] = None,
    picture: Annotated[
        Path | None,
        typer.Option("--picture", "-p", help="A .png or .jpg to draw in. For a clip, a folder."),
    ] = None,
    model: _options.Model = "default",
    iterations: _options.Iterations = None,
    flow_format: Annotated[
        Literal["flo", "png", "pfm", "npy"], typer.Option("--format", help="Of a clip's files.")
    ] = "flo",
    max_magnitude: _options.MaxMagnitude = None,
    xla: _options.Xla = False,
) -> None:
    """Estimates the flow between two images, or between the successive frames of a clip."""
    if output is None and picture is None:
        raise ValueError("there is nothing to write: give --output, --picture or both")

    def targets(name: str) -> list[Path | None]:
        if second:
            return [output, picture]
        return [output and output / f"{name}.{flow_format}", picture and picture / f"{name}.png"]

    if second and output:
        extension(output, io.FLOW_EXTENSIONS, "a flow file")
    if second and picture:
        extension(picture, WRITABLE_EXTENSIONS, "a picture")
    for folder in () if second else filter(None, (output, picture)):
        if folder.suffix.lower() in io.FLOW_EXTENSIONS + io.IMAGE_EXTENSIONS:
            raise ValueError(f"{folder} names one file, which needs two images to estimate from")
    _options.check_targets(targets("NAME"), [source, second])
    with_pictures = filter(None, [picture, output if flow_format == "png" else None])
    pairs = read_pairs(source, second, list(with_pictures))
    flow_between = _options.estimator(model, iterations, xla)

    for name, *frames in pairs:
        flow = flow_between(*frames)
        flow_path, picture_path = targets(name)
        if flow_path:
            io.write_flow(flow_path, flow)
        if picture_path:
            io.write_image(picture_path, viz.flow_to_image(flow, max_magnitude=max_magnitude))
    print("Wrote", " and ".join(str(path) for path in (output, picture) if path))
