"""Draws the picture of each op in the manual, from what the op really returns."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw, ImageFont

import tf_flowops as flowops
from tf_flowops import viz

SIZE, PANEL, GAP, CAPTION = 64, 192, 8, 24
CENTRE, RADIUS, MOTION = np.array([22, 26]), 13, np.array([18, 10])  # (x, y)
GRID = np.stack(np.meshgrid(np.arange(SIZE), np.arange(SIZE)), -1).astype(np.float32)

Panels = dict[str, Any]


def on_disc(centre: np.ndarray) -> np.ndarray:
    return np.linalg.norm(GRID - centre, axis=-1, keepdims=True)[None] < RADIUS


def frame(centre: np.ndarray) -> tf.Tensor:
    chequers = (GRID // 8).sum(-1, keepdims=True) % 2
    background = np.where(chequers, [0.42, 0.47, 0.52], [0.34, 0.39, 0.44])
    background[8:58, 44:50] = 0.15, 0.55, 0.9
    stripes = (GRID - centre).sum(-1, keepdims=True) // 5 % 2
    disc = np.where(stripes, [0.95, 0.5, 0.1], [1.0, 0.8, 0.3])
    return tf.constant(np.where(on_disc(centre), disc, background), tf.float32)


FIRST, SECOND = frame(CENTRE), frame(CENTRE + MOTION)
DISC = on_disc(CENTRE).astype(np.float32)
FLOW = DISC * MOTION.astype(np.float32)


def coloured(flow: tf.Tensor) -> tf.Tensor:
    return viz.flow_to_image(flow, max_magnitude=24)


def grey(values: tf.Tensor) -> tf.Tensor:
    return (values - tf.reduce_min(values)) / np.ptp(values)


def marked(image: tf.Tensor, *boxes: tuple[float, ...]) -> Image.Image:
    """With outlines around (x1, y1, x2, y2), whose integers are pixel centres."""
    panel = as_panel(image)
    for box in boxes:
        ImageDraw.Draw(panel).rectangle([(edge + 0.5) * PANEL / SIZE for edge in box], width=2)
    return panel


def features() -> tuple[np.ndarray, np.ndarray]:
    """Smooth noise that moves as the disc does, in place of a network's features."""
    noise = np.random.default_rng(0).normal(size=(1, SIZE // 4, SIZE // 4, 256))
    first = tf.image.resize(noise, (SIZE, SIZE), "bicubic").numpy()
    return first, np.roll(first, MOTION, axis=(2, 1))


def backward_warp() -> Panels:
    return {
        "first": FIRST,
        "second": SECOND,
        "flow": coloured(FLOW),
        "backward_warp(second, flow)": flowops.backward_warp(SECOND, FLOW),
    }


def interpolations() -> Panels:
    coords = GRID[None] / 8 + CENTRE + [6, -13]
    return {
        f'"{name}"': flowops.sample(FIRST, coords, interpolation=name)
        for name in ("nearest", "bilinear", "bicubic")
    }


def borders() -> Panels:
    coords = 1.5 * GRID[None] - 28
    return {
        f'"{name}"': flowops.sample(FIRST[:, 10:50, 14:54], coords, border=name)
        for name in ("zero", "clamp", "reflect", "wrap")
    }


def softsplat() -> Panels:
    return {
        "first": FIRST,
        '"sum"': flowops.softsplat(FIRST, FLOW, mode="sum"),
        '"average"': flowops.softsplat(FIRST, FLOW, mode="average"),
        '"softmax", disc in front': flowops.softsplat(FIRST, FLOW, 10 * DISC, mode="softmax"),
    }


def forward_warp() -> Panels:
    return {"flow": coloured(FLOW), "forward_warp(flow)": grey(flowops.forward_warp(FLOW))}


def correlation() -> Panels:
    x, y = CENTRE
    costs = flowops.correlation(*features(), 20, displacement_stride=2)[0, y, x]
    return {
        "a pixel of first": marked(FIRST, (x - 1, y - 1, x + 1, y + 1)),
        "its reach in second": marked(SECOND, (x - 20, y - 20, x + 20, y + 20)),
        "costs: dy down, dx across": grey(tf.reshape(costs, [21, 21, 1])),
    }


def lookup() -> Panels:
    (x, y), guess = CENTRE, MOTION - [3, 0]
    costs = flowops.CorrelationPyramid(*features(), levels=3)(GRID[None] + guess)[0, y, x]
    boxes = [(*(CENTRE + guess - reach), *(CENTRE + guess + reach)) for reach in (4, 8, 16)]
    windows = enumerate(tf.reshape(costs, [3, 9, 9, 1]))
    return {
        "a guess 3 px too far left": marked(SECOND, *boxes),
        **{f"level {level}: dx down, dy across": grey(window) for level, window in windows},
    }


def refining() -> Panels:
    (x, y), rough = CENTRE, 0 * FLOW + np.array([15, 12], np.float32)
    first, second = features()
    warped = flowops.backward_warp(second, rough)
    costs = flowops.correlation(first, warped, 4)[0, y, x]
    pixel = (x - 1, y - 1, x + 1, y + 1)
    return {
        "a pixel of first": marked(FIRST, pixel),
        "second": SECOND,
        "warped by a rough flow": marked(flowops.backward_warp(SECOND, rough), pixel),
        "its costs: 3 right, 2 up": grey(tf.reshape(costs, [9, 9, 1])),
    }


def porting() -> Panels:
    flow, warp = 0 * FLOW + np.array([14, 0], np.float32), flowops.compat.addons.dense_image_warp
    return {
        "an image": SECOND,
        "ours, with flow (14, 0)": flowops.backward_warp(SECOND, flow, border="clamp"),
        "Addons', with flow (14, 0)": warp(SECOND, flow),
        "Addons', with flow (0, -14)": warp(SECOND, -flow[..., ::-1]),
    }


def downsample() -> Panels:
    return {"first": FIRST, "downsample(first, 4)": flowops.downsample(FIRST, 4)}


def convex_upsample() -> Panels:
    coarse = FLOW[:, 4::8, 4::8] / 8
    neighbours = tf.image.extract_patches(
        DISC[:, 4::8, 4::8], [1, 3, 3, 1], [1] * 4, [1] * 4, "SAME"
    )
    agrees = neighbours[..., None] == tf.nn.space_to_depth(DISC, 8)[..., None, :]
    mask = tf.reshape(20 * tf.cast(agrees, tf.float32), [1, 8, 8, 9 * 64])
    return {
        "coarse flow": coloured(8 * coarse),
        "a mask of zeros": coloured(flowops.convex_upsample(coarse, 0 * mask)),
        "a mask that knows the edge": coloured(flowops.convex_upsample(coarse, mask)),
    }


def prroi_pool() -> Panels:
    left, top, side = 12.5, 9.25, 10
    corners = [(left + i * side, top + j * side) for i in range(4) for j in range(4)]
    box = [0, left, top, left + 4 * side, top + 4 * side]
    return {
        "a box of 4 x 4 bins": marked(FIRST, *((x, y, x + side, y + side) for x, y in corners)),
        "prroi_pool(first, rois, 4)": flowops.prroi_pool(FIRST, [box], 4),
    }


def sparse_conv2d() -> Panels:
    weights = np.zeros((3, 3, 1, 1), np.float32)
    weights[1, 0], weights[1, 2] = -1, 1
    red, kernel = FIRST[..., :1], flowops.SparseKernel.from_dense(weights)
    return {
        "first's red channel": red,
        "a kernel with 2 of 9 stored": grey(weights[..., 0]),
        "sparse_conv2d(red, kernel)": grey(flowops.sparse_conv2d(red, kernel)),
    }


def deform_conv2d() -> Panels:
    blur = np.ones((3, 3, 1, 1), np.float32) * np.eye(3, dtype=np.float32) / 9
    offsets = np.tile(FLOW, 9)
    return {
        "second": SECOND,
        "offsets of 0": flowops.deform_conv2d(SECOND, 0 * offsets, blur, padding="same"),
        "each tap moved by the flow": flowops.deform_conv2d(SECOND, offsets, blur, padding="same"),
    }


def as_panel(image: Any) -> Image.Image:
    if isinstance(image, Image.Image):
        return image
    pixels = np.rint(255 * np.squeeze(image).clip(0, 1)).astype(np.uint8)
    return Image.fromarray(pixels).convert("RGB").resize((PANEL, PANEL), Image.Resampling.NEAREST)


def strip(panels: Panels) -> Image.Image:
    picture = Image.new("RGB", (GAP + len(panels) * (PANEL + GAP), GAP + PANEL + CAPTION), "#eee")
    font = ImageFont.load_default(13)
    for index, (caption, image) in enumerate(panels.items()):
        left = GAP + index * (PANEL + GAP)
        picture.paste(as_panel(image), (left, GAP))
        middle = left + PANEL / 2, GAP + PANEL + CAPTION / 2
        ImageDraw.Draw(picture).text(middle, caption, "black", font, anchor="mm")
    return picture.quantize(128, Image.Quantize.MAXCOVERAGE)


PICTURES = (
    backward_warp,
    interpolations,
    borders,
    softsplat,
    forward_warp,
    correlation,
    lookup,
    refining,
    porting,
    downsample,
    convex_upsample,
    prroi_pool,
    sparse_conv2d,
    deform_conv2d,
)


def main(folder: Path) -> None:
    for draw in PICTURES:
        strip(draw()).save(folder / f"{draw.__name__}.png", optimize=True)


if __name__ == "__main__":
    main(Path(__file__).parent)
