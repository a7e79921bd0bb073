"""The density of where pixels land, as one scatter of all windows."""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, sizes
from tf_flowops.reference._precision import widen
from tf_flowops.reference._warp import locate

_RADIUS = 4


def forward_warp(flow: TensorLike) -> tf.Tensor:
    """`tf_flowops.forward_warp` in plain TensorFlow."""
    flow = widen(tf.convert_to_tensor(flow))
    batch, height, width, _ = sizes(flow, 4)
    dx, dy = tf.unstack(flow, 2, axis=-1)
    columns, column_weights = _window(tf.range(width), dx, width)
    rows, row_weights = _window(tf.range(height)[:, None], dy, height)
    rows += tf.range(batch)[:, None, None, None] * height
    density = tf.math.unsorted_segment_sum(
        row_weights[..., None] * column_weights[..., None, :],
        rows[..., None] * width + columns[..., None, :],
        batch * height * width,
    )
    return tf.reshape(density, [batch, height, width, 1])


def _window(origin: tf.Tensor, offset: tf.Tensor, size: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """One axis's indices and weights. Outside the image the weight is 0."""
    whole, fraction = locate(origin, offset)
    steps = tf.range(-_RADIUS, _RADIUS + 1)
    indices = whole[..., None] + steps
    nearest = tf.clip_by_value(indices, 0, size - 1)
    weights = tf.exp(-0.5 * tf.square(tf.cast(steps, offset.dtype) - fraction[..., None]))
    return nearest, weights * tf.cast(tf.equal(indices, nearest), offset.dtype)
