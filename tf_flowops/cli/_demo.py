"""`tf-flowops demo`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import keras
import numpy as np
import typer

from tf_flowops import io, metrics, models, viz
from tf_flowops.cli._demo_model import learn_flow
from tf_flowops.extras import import_tool


def demo(
    steps: Annotated[int, typer.Option(min=1, help="Training steps.")] = 500,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1, help="For the first weights.")] = 0,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("tf-flowops-demo.png"),
) -> None:
    """Scores the shipped model on a real pair of frames, then trains a small network on it."""
    left, right, disparity = import_tool("skimage.data", "the demo").stereo_motorcycle()
    first, second = (frame.astype(np.float32) / 255 for frame in (left, right))
    valid = np.isfinite(disparity)
    truth = np.stack([np.where(valid, -disparity, 0), np.zeros_like(disparity)], axis=-1)

    def report(name: str, flow: np.ndarray) -> None:
        error, at_rest = (float(metrics.end_point_error(truth, f, valid)) for f in (flow, 0 * flow))
        print(f"{name}: end-point error {error:.2f} px (zero flow: {at_rest:.2f} px)")

    shipped = models.estimate(models.load(), first, second)
    report("The shipped model", shipped)
    print("Training a small network from scratch on these two frames, without their truth")
    keras.utils.set_random_seed(seed)
    learned = learn_flow(first, second, steps)
    report("The small network", learned)

    draw = partial(viz.flow_to_image, max_magnitude=viz.largest_magnitude(truth, valid))
    rows = (
        [first, second, draw(truth, valid)],
        [draw(learned), draw(shipped), viz.error_to_image(truth, shipped, valid)],
    )
    io.write_image(output, np.vstack([np.hstack(row) for row in rows]))
    print(f"Wrote {output}. Above: the two frames and the true flow.")
    print("Below: the small network's flow, the shipped model's flow, and its error.")
