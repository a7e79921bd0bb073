"""Precise RoI pooling as two matrix products, one for each axis."""

import tensorflow as tf

from tf_flowops._core.arguments import Pair, Spatial, TensorLike, floats, positions, sizes
from tf_flowops._core.pool_options import pool_options
from tf_flowops.reference._precision import widen


def prroi_pool(
    features: TensorLike, rois: TensorLike, output_size: Spatial, spatial_scale: float = 1.0
) -> tf.Tensor:
    """`tf_flowops.prroi_pool` in plain TensorFlow. An index outside the batch gives zeros."""
    options = pool_options(output_size, spatial_scale)
    # In float32 the difference of two integrals would lose a tiny bin.
    return pool(floats("features", features), positions("rois", rois, tf.float64), *options)


def pool(features: tf.Tensor, rois: tf.Tensor, bins: Pair, scale: float) -> tf.Tensor:
    """Computes the pixels' weights in the type of `rois`."""
    (rows, columns), maps = bins, widen(features)
    batch, height, width, _ = sizes(features, 4)
    index, corners = rois[:, 0], rois[:, 1:]
    has_area = tf.reduce_all(tf.math.is_finite(corners), 1)
    has_area &= tf.reduce_all(corners[:, :2] < corners[:, 2:], 1)
    unit_box = tf.constant([0, 0, 1, 1], rois.dtype)
    x1, y1, x2, y2 = tf.unstack(scale * tf.where(has_area[:, None], corners, unit_box), 4, axis=1)

    in_image = has_area[:, None] & tf.equal(tf.floor(index)[:, None], _count(batch, rois.dtype))
    down = tf.cast(_weights(y1, y2, rows, height), maps.dtype)
    down = tf.cast(in_image, maps.dtype)[:, None, :, None] * down[:, :, None]
    across = tf.cast(_weights(x1, x2, columns, width), maps.dtype)
    strips = tf.einsum("rpnh,nhwc->rpwc", down, maps)
    return tf.cast(tf.matmul(across[:, None], strips), features.dtype)


def _count(size: TensorLike, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.range(size), dtype)


def _weights(near: tf.Tensor, far: tf.Tensor, bins: int, size: TensorLike) -> tf.Tensor:
    """[R, bins, size]: the mean of each pixel's hat function over each bin."""
    step = (far - near)[:, None, None] / bins
    starts = near[:, None, None] - _count(size, near.dtype)
    offsets = tf.clip_by_value(starts + _count(bins + 1, near.dtype)[:, None] * step, -1, 1)
    integrals = offsets - offsets * tf.abs(offsets) / 2
    return (integrals[:, 1:] - integrals[:, :-1]) / step
