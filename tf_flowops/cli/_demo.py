"""`tf-flowops demo`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import keras
import numpy as np
import typer
from PIL import Image, ImageDraw, ImageFont

from tf_flowops import io, metrics, models, viz
from tf_flowops.cli._demo_model import learn_flow
from tf_flowops.extras import import_tool

_CAPTION_HEIGHT = 44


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

    shipped, uncertainty = models.estimate(models.load(), first, second, uncertainty=True)
    report("The shipped model", shipped)
    print("Training a small network from scratch on these two frames, without their truth")
    keras.utils.set_random_seed(seed)
    learned = learn_flow(first, second, steps)
    report("The small network", learned)

    draw = partial(viz.flow_to_image, max_magnitude=viz.largest_magnitude(truth, valid))
    panels = {
        "The first frame": first,
        "True flow (black is unknown)": draw(truth, valid),
        "The small network that the demo trains": draw(learned),
        "The shipped model": draw(shipped),
        "Its error (dark blue is 0.2 px, cream 3 px)": viz.error_to_image(truth, shipped, valid),
        "The error that it expects": viz.error_to_image(
            0 * shipped, uncertainty[..., None] * np.array([1, 0], np.float32)
        ),
    }
    pictures = [_captioned(picture, caption) for caption, picture in panels.items()]
    io.write_image(output, np.vstack([np.hstack(pictures[:3]), np.hstack(pictures[3:])]))
    print(f"Wrote {output}")


def _captioned(picture: np.ndarray, caption: str) -> np.ndarray:
    strip = Image.new("RGB", (picture.shape[1], _CAPTION_HEIGHT), "white")
    ImageDraw.Draw(strip).text((8, 6), caption, "black", ImageFont.load_default(28))
    return np.vstack([np.asarray(strip, np.float32) / 255, picture])
