"""Precise RoI pooling as two matrix products, one for each axis."""

import math

import tensorflow as tf

from tf_flowops._core.arguments import Pair, Spatial, TensorLike, floats, sizes
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.pool_options import pool_options
from tf_flowops.reference._precision import widen

_NARROW = 0.5  # pixels. The difference of two integrals would lose a bin much narrower than this.


def prroi_pool(
    features: TensorLike, rois: TensorLike, output_size: Spatial, spatial_scale: float = 1.0
) -> tf.Tensor:
    """`tf_flowops.prroi_pool` in plain TensorFlow. An index past the batch gives NaN."""
    bins, scale = pool_options(output_size, spatial_scale)
    features = floats("features", features)
    return pool(features, coordinates("rois", rois, features, tf.float64, scale=scale), bins, scale)


def pool(features: tf.Tensor, rois: tf.Tensor, bins: Pair, scale: float) -> tf.Tensor:
    """Computes the pixels' weights in the type of `rois`."""
    (rows, columns), maps = bins, widen(features)
    batch, height, width, _ = sizes(features, 4)
    index, corners = rois[:, 0], rois[:, 1:]
    has_area = tf.reduce_all(tf.math.is_finite(corners), 1)
    has_area &= tf.reduce_all(corners[:, :2] < corners[:, 2:], 1)
    unit_box = tf.constant([0, 0, 1, 1], rois.dtype)
    x1, y1, x2, y2 = tf.unstack(tf.where(has_area[:, None], corners, unit_box), 4, axis=1)

    in_image = has_area[:, None] & tf.equal(tf.floor(index)[:, None], _count(batch, rois.dtype))
    down = tf.cast(_weights(y1, y2, scale, rows, height), maps.dtype)
    down = tf.cast(in_image, maps.dtype)[:, None, :, None] * down[:, :, None]
    across = tf.cast(_weights(x1, x2, scale, columns, width), maps.dtype)
    strips = tf.einsum("rpnh,nhwc->rpwc", down, maps)
    in_batch = (index < tf.cast(batch, index.dtype))[:, None, None, None]
    pooled = tf.where(in_batch, tf.matmul(across[:, None], strips), tf.cast(math.nan, maps.dtype))
    return tf.cast(pooled, features.dtype)


def _count(size: TensorLike, dtype: tf.DType) -> tf.Tensor:
    return tf.cast(tf.range(size), dtype)


def _weights(
    near: tf.Tensor, far: tf.Tensor, scale: float, bins: int, size: TensorLike
) -> tf.Tensor:
    """[R, bins, size]: the mean of each pixel's hat function over each bin."""
    step = (far - near)[:, None, None] * (scale / bins)
    starts = scale * near[:, None, None] - _count(size, near.dtype)
    edges = starts + _count(bins + 1, near.dtype)[:, None] * step
    offsets = tf.clip_by_value(edges, -1, 1)
    integrals = offsets - offsets * tf.abs(offsets) / 2
    of_wide = (integrals[:, 1:] - integrals[:, :-1]) / tf.maximum(step, _NARROW / 2)
    of_narrow = _narrow_weights(edges[:, :-1] + step / 2, tf.clip_by_value(step, 1e-15, 1))
    return tf.where(step < _NARROW, of_narrow, of_wide)


def _narrow_weights(middle: tf.Tensor, step: tf.Tensor) -> tf.Tensor:
    """The hat's value in the middle of a bin, corrected for each kink that the bin straddles."""
    middle = tf.clip_by_value(middle, -2, 2)

    def mean_distance(kink: int) -> tf.Tensor:
        distance = tf.abs(middle - kink)
        return distance + tf.square(tf.maximum(step / 2 - distance, 0)) / step

    return (mean_distance(-1) + mean_distance(1)) / 2 - mean_distance(0)
