"""Bilinear sampling as four gathers."""

import tensorflow as tf

from tf_flowops._core.arguments import MAX_SIDE, TensorLike, choice, floats, positions, sizes
from tf_flowops.reference._precision import widen

_FAR = 4.0 * MAX_SIDE


def backward_warp(image: TensorLike, flow: TensorLike, *, border: str = "zero") -> tf.Tensor:
    """`tf_flowops.backward_warp` in plain TensorFlow."""
    image = floats("image", image)
    _, height, width, _ = sizes(image, 4)
    flow = positions("flow", flow, widen(image).dtype)
    return _read(image, flow, tf.range(width), tf.range(height)[:, None], border)


def sample(image: TensorLike, coords: TensorLike, *, border: str = "zero") -> tf.Tensor:
    """`tf_flowops.sample` in plain TensorFlow."""
    image = floats("image", image)
    return _read(image, positions("coords", coords, widen(image).dtype), 0, 0, border)


def locate(origin: TensorLike, offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The integer and fraction of origin + offset. What is not finite lands far outside."""
    far_before = tf.constant(-_FAR, offset.dtype)
    offset = tf.clip_by_value(tf.where(tf.math.is_nan(offset), far_before, offset), -_FAR, _FAR)
    whole = tf.floor(offset)
    return origin + tf.cast(whole, tf.int32), offset - whole


def _read(
    image: tf.Tensor, offsets: tf.Tensor, x: TensorLike, y: TensorLike, border: str
) -> tf.Tensor:
    clamp = choice("border", border, ("zero", "clamp")) == "clamp"
    batch, height, width, channels = sizes(image, 4)
    pixels = tf.reshape(widen(image), [batch * height * width, channels])
    dx, dy = tf.unstack(offsets, 2, axis=-1)
    (left, across), (top, down) = locate(x, dx), locate(y, dy)
    per_image = tf.concat([[batch], tf.ones([tf.rank(dx) - 1], tf.int32)], 0)
    image_top = tf.reshape(tf.range(batch) * height, per_image)
    is_number = ~(tf.math.is_nan(dx) | tf.math.is_nan(dy))

    taps = []
    for row, row_weight in ((top, 1 - down), (top + 1, down)):
        for column, column_weight in ((left, 1 - across), (left + 1, across)):
            near_row = tf.clip_by_value(row, 0, height - 1)
            near_column = tf.clip_by_value(column, 0, width - 1)
            counts = is_number if clamp else tf.equal(row, near_row) & tf.equal(column, near_column)
            weight = row_weight * column_weight * tf.cast(counts, pixels.dtype)
            values = tf.gather(pixels, (image_top + near_row) * width + near_column)
            taps.append(weight[..., None] * values)
    return tf.cast(tf.add_n(taps), image.dtype)
