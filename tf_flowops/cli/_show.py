"""`tf-flowops show`."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tf_flowops import io, metrics, viz
from tf_flowops._jobs import check_targets
from tf_flowops.cli import _options


def show(
    flow: Annotated[Path, typer.Argument(help="A .flo, KITTI .png, .pfm, .npy or .exr file.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .png or .jpg, if not FLOW.png.")
    ] = None,
    max_magnitude: _options.MaxMagnitude = None,
    truth: Annotated[
        Path | None, typer.Option(help="Draw the error against this flow file instead.")
    ] = None,
    legend: Annotated[bool, typer.Option("--legend", help="Add the colours' key.")] = False,
) -> None:
    """Draws a flow file on the Middlebury colour wheel."""
    output = output or Path(f"{flow}.png")
    check_targets([output], [flow, truth])
    vectors, valid = io.read_flow(flow)
    height, width = valid.shape
    if truth is None:
        picture = viz.flow_to_image(vectors, valid, max_magnitude=max_magnitude)
        rim = max_magnitude or float(viz.largest_magnitude(vectors, valid))
        note = f"full colour is {rim:.3g} px"
        if legend and height >= 3:
            picture = np.hstack([picture, viz.flow_legend(height)])
    else:
        true, known = io.read_flow(truth)
        if known.shape != valid.shape:
            raise ValueError(
                f"{flow} is {width}x{height}, but {truth} is {known.shape[1]}x{known.shape[0]}"
            )
        if not (known & valid).any():
            raise ValueError(f"{flow} has no finite vector at any pixel that {truth} labels")
        picture = viz.error_to_image(true, np.where(valid[..., None], vectors, np.nan), known)
        note = f"the mean error is {metrics.end_point_error(true, vectors, known & valid):.3f} px"
        if missing := np.count_nonzero(known & ~valid):
            note += f", without the {missing} labelled pixel(s) for which {flow} has no vector"
        if legend:
            picture = np.vstack([picture, viz.error_legend(width=width)])
    io.write_image(output, picture)
    print(f"Wrote {output}: {note}")
