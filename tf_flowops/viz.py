"""Pictures of flow, of its error and of scalar fields, as RGB floats in [0, 1].

All work batched and in a graph, and all but `flow_to_arrows` under XLA.
"""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, integer, positions
from tf_flowops._core.fields import (
    as_frames,
    check_same_pixels,
    known_flow,
    known_values,
    labelled_difference,
    length,
    pixel_grid,
)

__all__ = [
    "error_legend",
    "error_to_image",
    "flow_legend",
    "flow_to_arrows",
    "flow_to_image",
    "largest_magnitude",
    "scalar_legend",
    "scalar_to_image",
]

# Red, yellow, green, cyan, blue, magenta and red again, at their steps around the wheel of
# Baker et al., "A Database and Evaluation Methodology for Optical Flow" (2011).
_HUES = [(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)]
_HUE_STEPS = [0, 15, 21, 25, 36, 49, 55]
_WHEEL = np.transpose([np.interp(range(55), _HUE_STEPS, part) for part in np.transpose(_HUES)])

_ERROR_COLOURS = np.array(
    [(0.15, 0.2, 0.6), (0.45, 0.7, 0.85), (1, 1, 0.85), (0.98, 0.55, 0.3), (0.65, 0, 0.15)]
)
_ERROR_OCTAVES = 4

_SCALAR_COLOURS = np.array(
    [(0.05, 0.2, 0.5), (0.35, 0.6, 0.85), (1, 1, 1), (0.92, 0.5, 0.35), (0.5, 0, 0.1)]
)
_SUBPIXEL_BITS = 4


def largest_magnitude(flow: TensorLike, valid: TensorLike | None = None) -> tf.Tensor:
    """The length of the longest known vector in each image of flow [..., H, W, 2]."""
    return tf.reduce_max(length(known_flow(flow, valid)[0]), axis=[-2, -1])


def flow_to_image(
    flow: TensorLike, valid: TensorLike | None = None, *, max_magnitude: TensorLike | None = None
) -> tf.Tensor:
    """Draws flow [..., H, W, 2] on the Middlebury colour wheel.

    Hue gives the direction: right is red, down yellow, left light blue and up violet. White is at
    rest, and black unknown. The colour is full at `max_magnitude` pixels, and darkened beyond.
    The default is each image's own `largest_magnitude`; give one to compare pictures.
    """
    flow, known = known_flow(flow, valid)
    if max_magnitude is None:
        max_magnitude = largest_magnitude(flow)
    else:
        _check_positive("max_magnitude", max_magnitude)
    rim = tf.cast(max_magnitude, tf.float32)[..., None, None]
    radius = tf.math.divide_no_nan(length(flow), rim)[..., None]
    turns = tf.atan2(flow[..., 1], flow[..., 0]) / (2 * math.pi)
    hue = _blend(_WHEEL, tf.where(turns < 0, turns + 1, turns))
    # The margin keeps rounding from darkening the longest vector itself.
    colour = tf.where(radius <= 1 + 1e-5, 1 - tf.minimum(radius, 1) * (1 - hue), 0.75 * hue)
    return tf.where(known[..., None], colour, 0.0)


def flow_legend(size: int = 128) -> tf.Tensor:
    """The colour wheel [size, size, 3] on white. Its rim stands for `max_magnitude`."""
    integer("size", size, 3, 4096)
    flow = pixel_grid(size, size) / ((size - 1) / 2) - 1
    return tf.where(length(flow)[..., None] <= 1, flow_to_image(flow, max_magnitude=1.0), 1.0)


def error_to_image(
    true: TensorLike,
    predicted: TensorLike,
    valid: TensorLike | None = None,
    *,
    threshold: float = 3.0,
) -> tf.Tensor:
    """Draws the end-point error on a logarithmic scale, and unknown pixels in black.

    Dark blue is `threshold` / 16 pixels or less, cream is `threshold`, and dark red is
    16 × `threshold` or more, or a prediction that is not finite.
    """
    _check_positive("threshold", threshold)
    difference, _, known = labelled_difference(true, predicted, valid)
    octaves = tf.math.log(length(difference) / threshold) / math.log(2)
    position = tf.where(octaves < _ERROR_OCTAVES, octaves / (2 * _ERROR_OCTAVES) + 0.5, 1.0)
    return tf.where(known[..., None], _blend(_ERROR_COLOURS, tf.maximum(position, 0.0)), 0.0)


def error_legend(height: int = 16, width: int = 256) -> tf.Tensor:
    """The scale of `error_to_image` as a bar [height, width, 3], with the threshold midway."""
    return _bar(_ERROR_COLOURS, height, width)


def scalar_to_image(
    values: TensorLike,
    valid: TensorLike | None = None,
    *,
    centre: float = 0.0,
    limit: TensorLike | None = None,
) -> tf.Tensor:
    """Draws a field [..., H, W], such as `geometry.vorticity`, and unknown pixels in black.

    White is `centre`. Dark blue is `limit` below it or less, and dark red `limit` above it or more.
    The default is each image's own largest distance from `centre`; give one to compare pictures.
    """
    values = positions("values", values)
    if values.shape.rank is not None and values.shape.rank < 2:
        raise ValueError(f"values must have shape [H, W] or [N, H, W], got {values.shape}")
    values, known = known_values(values[..., None] - centre, valid, "values")
    if limit is None:
        limit = tf.reduce_max(tf.abs(values), axis=[-3, -2, -1])
    else:
        _check_positive("limit", limit)
    share = tf.math.divide_no_nan(values[..., 0], tf.cast(limit, tf.float32)[..., None, None])
    colour = _blend(_SCALAR_COLOURS, tf.clip_by_value(share, -1.0, 1.0) / 2 + 0.5)
    return tf.where(known[..., None], colour, 0.0)


def scalar_legend(height: int = 16, width: int = 256) -> tf.Tensor:
    """The scale of `scalar_to_image` as a bar [height, width, 3], with the centre midway."""
    return _bar(_SCALAR_COLOURS, height, width)


def flow_to_arrows(
    flow: TensorLike,
    valid: TensorLike | None = None,
    *,
    image: TensorLike | None = None,
    step: int = 16,
    scale: float | None = None,
    colour: Sequence[float] = (0.0, 0.0, 0.0),
) -> tf.Tensor:
    """Draws flow [..., H, W, 2] as arrows, which start at the middle of each cell of a grid.

    Args:
        flow, valid: An unknown pixel gets no arrow.
        image: What to draw on, [..., H, W, 3] or grey [..., H, W, 1]. The default is white.
        step: The side of a cell, in pixels.
        scale: An arrow's length for each pixel of flow, so that with 1 it ends where its pixel
            lands. By default each image's longest arrow is `step` long.
        colour: The arrows' (red, green, blue).
    """
    flow, known = known_flow(flow, valid)
    step = integer("step", step)
    if scale is not None:
        _check_positive("scale", scale)
    if np.shape(colour) != (3,):
        raise ValueError(f"colour must be (red, green, blue), each in [0, 1], got {colour!r}")
    image = tf.ones_like(flow[..., :1]) if image is None else as_frames(image, "image")
    check_same_pixels(flow=flow, image=image)
    if image.shape[-1] not in (1, 3, None):
        raise ValueError(f"image must be RGB or grey, with 3 or 1 channels, got {image.shape}")

    def draw(flows: np.ndarray, masks: np.ndarray) -> np.ndarray:
        inks = np.zeros(masks.shape, np.uint8)
        for index in np.ndindex(masks.shape[:-2]):
            _draw_arrows(inks[index], flows[index], masks[index], step, scale)
        return inks

    ink = tf.ensure_shape(tf.numpy_function(draw, [flow, known], tf.uint8, False), known.shape)
    cover = tf.cast(ink, tf.float32)[..., None] / 255
    return (1 - cover) * image + cover * tf.cast(colour, tf.float32)


def _draw_arrows(
    ink: np.ndarray, flow: np.ndarray, known: np.ndarray, step: int, scale: float | None
) -> None:
    import cv2  # slow to import

    rows, columns = (np.arange(min(step, side) // 2, side, step) for side in known.shape)
    cells = np.ix_(rows, columns)
    tails = (columns + 1j * rows[:, None])[known[cells]]
    arrows = (flow[cells].astype(np.float64) @ [1, 1j])[known[cells]]
    arrows *= scale or step / (np.abs(arrows).max(initial=0) or 1)
    lengths = np.maximum(np.abs(arrows), 1e-9)
    # Cut off outside the picture, so that the ends fit into OpenCV's integers.
    tips = tails + arrows * np.minimum(1, (sum(known.shape) + step) / lengths)
    barb, turn = arrows * np.minimum(0.35, step / 2 / lengths), np.exp(0.45j)
    paths = np.stack([tails, tips, tips - barb * turn, tips, tips - barb / turn], -1)
    points = np.rint(np.stack([paths.real, paths.imag], -1) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(ink, list(points), False, (255,), 1 + step // 32, cv2.LINE_AA, _SUBPIXEL_BITS)


def _check_positive(name: str, value: TensorLike) -> None:
    if not tf.is_tensor(value) and not np.all(np.greater(value, 0)):
        raise ValueError(f"{name} must be positive, got {value}")


def _bar(colours: np.ndarray, height: int, width: int) -> tf.Tensor:
    return tf.tile(_blend(colours, tf.linspace(0.0, 1.0, width))[None], [height, 1, 1])


def _blend(colours: np.ndarray, position: tf.Tensor) -> tf.Tensor:
    """The colour at `position` in [0, 1] along evenly spaced `colours`."""
    table = tf.constant(colours, tf.float32)
    position *= len(colours) - 1
    below = tf.minimum(tf.floor(position), len(colours) - 2)
    start, end = (tf.gather(table, tf.cast(below + step, tf.int32)) for step in (0, 1))
    return start + (position - below)[..., None] * (end - start)
