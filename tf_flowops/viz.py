"""Pictures of flow and of its error, as RGB floats in [0, 1]. All work batched and in a graph."""

import math

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, integer
from tf_flowops._core.fields import known_flow, labelled_difference, length, pixel_grid

__all__ = ["error_legend", "error_to_image", "flow_legend", "flow_to_image", "largest_magnitude"]

# Red, yellow, green, cyan, blue, magenta and red again, at their steps around the wheel of
# Baker et al., "A Database and Evaluation Methodology for Optical Flow" (2011).
_HUES = [(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)]
_HUE_STEPS = [0, 15, 21, 25, 36, 49, 55]
_WHEEL = np.transpose([np.interp(range(55), _HUE_STEPS, part) for part in np.transpose(_HUES)])

_ERROR_COLOURS = np.array(
    [(0.15, 0.2, 0.6), (0.45, 0.7, 0.85), (1, 1, 0.85), (0.98, 0.55, 0.3), (0.65, 0, 0.15)]
)
_ERROR_OCTAVES = 4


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
    elif not tf.is_tensor(max_magnitude) and not np.all(np.greater(max_magnitude, 0)):
        raise ValueError(f"max_magnitude must be positive, got {max_magnitude}")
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
    if not threshold > 0:
        raise ValueError(f"threshold must be positive, got {threshold}")
    difference, _, known = labelled_difference(true, predicted, valid)
    octaves = tf.math.log(length(difference) / threshold) / math.log(2)
    position = tf.where(octaves < _ERROR_OCTAVES, octaves / (2 * _ERROR_OCTAVES) + 0.5, 1.0)
    return tf.where(known[..., None], _blend(_ERROR_COLOURS, tf.maximum(position, 0.0)), 0.0)


def error_legend(height: int = 16, width: int = 256) -> tf.Tensor:
    """The scale of `error_to_image` as a bar [height, width, 3], with the threshold midway."""
    return tf.tile(_blend(_ERROR_COLOURS, tf.linspace(0.0, 1.0, width))[None], [height, 1, 1])


def _blend(colours: np.ndarray, position: tf.Tensor) -> tf.Tensor:
    """The colour at `position` in [0, 1] along evenly spaced `colours`."""
    table = tf.constant(colours, tf.float32)
    position *= len(colours) - 1
    below = tf.minimum(tf.floor(position), len(colours) - 2)
    start, end = (tf.gather(table, tf.cast(below + step, tf.int32)) for step in (0, 1))
    return start + (position - below)[..., None] * (end - start)
