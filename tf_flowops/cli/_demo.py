"""`tf-flowops demo`."""

from pathlib import Path
from typing import Annotated

import keras
import numpy as np
import typer

from tf_flowops import io, metrics, viz
from tf_flowops.cli._demo_model import learn_flow
from tf_flowops.extras import import_tool


def demo(
    steps: Annotated[int, typer.Option(min=1, help="Training steps.")] = 500,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="For the first weights.")] = 0,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("tf-flowops-demo.png"),
) -> None:
    """Trains a small network on a real pair of frames, without labels, and scores its flow."""
    left, right, disparity = import_tool("skimage.data", "the demo").stereo_motorcycle()
    first, second = (frame.astype(np.float32) / 255 for frame in (left, right))
    valid = np.isfinite(disparity)
    truth = np.stack([np.where(valid, -disparity, 0), np.zeros_like(disparity)], axis=-1)

    keras.utils.set_random_seed(seed)
    flow = learn_flow(first, second, steps)
    error, at_rest = (float(metrics.end_point_error(truth, f, valid)) for f in (flow, 0 * flow))
    print(f"End-point error: {error:.2f} px (zero flow: {at_rest:.2f} px)")

    longest = viz.largest_magnitude(truth, valid)
    flows = viz.flow_to_image(flow, max_magnitude=longest), viz.flow_to_image(truth, valid)
    io.write_image(output, np.vstack([np.hstack([first, second]), np.hstack(flows)]))
    print(f"Wrote {output}: the frames above, the estimate and the truth below")
