"""Splatting as scatters of the four taps."""

import math

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, positions, sizes
from tf_flowops._core.splat_modes import check_mode
from tf_flowops.reference._precision import widen
from tf_flowops.reference._warp import locate

_LEAST_WEIGHT = 2.0**-126
_MOST_EXCESS = math.log(1e4)


def softsplat(
    image: TensorLike, flow: TensorLike, metric: TensorLike = None, *, mode: str
) -> tf.Tensor:
    """`tf_flowops.softsplat` in plain TensorFlow."""
    check_mode(mode, metric)
    image = floats("image", image)
    values = widen(image)
    batch, height, width, channels = sizes(image, 4)
    pixels = batch * height * width
    targets, weights = _taps(positions("flow", flow, values.dtype), batch, height, width)

    if metric is not None:
        mass = positions("metric", metric, values.dtype)[..., 0]
        if mode == "softmax":
            mass = _relative_exponential(mass, targets, weights >= _LEAST_WEIGHT, pixels)
        weights *= mass
    sums = tf.math.unsorted_segment_sum(weights[..., None] * values, targets, pixels)
    if mode != "sum":
        totals = tf.math.unsorted_segment_sum(weights, targets, pixels)[:, None]
        holes = tf.abs(totals) < _LEAST_WEIGHT
        sums *= tf.cast(~holes, sums.dtype) / (totals + tf.cast(holes, sums.dtype))
    return tf.cast(tf.reshape(sums, [batch, height, width, channels]), image.dtype)


def _taps(
    flow: tf.Tensor, batch: TensorLike, height: TensorLike, width: TensorLike
) -> tuple[tf.Tensor, tf.Tensor]:
    """Targets, -1 outside the image, and their weights: both [4, N, H, W]."""
    dx, dy = tf.unstack(flow, 2, axis=-1)
    (left, across), (top, down) = locate(tf.range(width), dx), locate(tf.range(height)[:, None], dy)
    rows, columns = tf.stack([top, top, top + 1, top + 1]), tf.stack([left, left + 1] * 2)
    inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    targets = (tf.range(batch)[:, None, None] * height + rows) * width + columns
    weights = tf.stack([y * x for y in (1 - down, down) for x in (1 - across, across)])
    return tf.where(inside, targets, -1), weights


def _relative_exponential(
    metric: tf.Tensor, targets: tf.Tensor, reaches: tf.Tensor, pixels: TensorLike
) -> tf.Tensor:
    """For each tap, exp(metric - the largest metric that reaches its target)."""
    contenders = tf.where(reaches, tf.stop_gradient(metric), metric.dtype.min)
    largest = tf.math.unsorted_segment_max(contenders, targets, pixels)
    excess = metric - tf.gather(largest, tf.maximum(targets, 0))
    return tf.exp(tf.minimum(excess, _MOST_EXCESS))
