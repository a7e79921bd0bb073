"""Keeps a fade even, although the blend may take a pixel from one frame alone."""

import tensorflow as tf

from tf_flowops._core.fields import as_xy, pixel_grid, size_of
from tf_flowops.functional import sample

_STRIDE = 6
_ROUND_TRIP = 1.0  # px


def faded(
    frame: tf.Tensor,
    lag: tf.Tensor,
    first: tf.Tensor,
    second: tf.Tensor,
    forward: tf.Tensor,
    backward: tf.Tensor,
) -> tf.Tensor:
    """Adds the share `lag` [N, H, W, 1] of the pair's change in gain and offset."""
    before, flow = (each[:, ::_STRIDE, ::_STRIDE] for each in (first, forward))
    places = _STRIDE * pixel_grid(*size_of(flow)) + flow
    after, back = (sample(each, places, interpolation="nearest") for each in (second, backward))
    is_inside = (places >= 0) & (places <= as_xy(size_of(first)) - 1)
    is_match = tf.reduce_all(is_inside & (tf.abs(flow + back) < _ROUND_TRIP), -1, keepdims=True)
    weights = tf.cast(is_match, tf.float32)

    def mean(values: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(
            *(tf.reduce_sum(x, [1, 2], True) for x in (weights * values, weights))
        )

    level, change = (before + after) / 2, after - before
    usual, offset = mean(level), mean(change)
    gain = mean((level - usual) * (change - offset)) / (mean(tf.square(level - usual)) + 1e-9)
    return frame + lag * (offset + gain * (frame - usual))
