"""Correlation as one shifted multiplication for each displacement."""

import itertools

import tensorflow as tf

from tf_flowops._core.arguments import Pair, Spatial, TensorLike, floats, sizes
from tf_flowops._core.correlation_window import Window, centred_window, sampler_window
from tf_flowops.reference._precision import widen

_MOST_DISPLACEMENTS = 2**16  # each is several ops in a graph


def correlation(
    first: TensorLike,
    second: TensorLike,
    max_displacement: Spatial = 4,
    *,
    displacement_stride: Spatial = 1,
    kernel_size: Spatial = 1,
    stride: Spatial = 1,
    offset: Spatial = 0,
    groups: int = 1,
) -> tf.Tensor:
    """`tf_flowops.correlation` in plain TensorFlow."""
    window = centred_window(
        max_displacement, displacement_stride, kernel_size, stride, offset, groups
    )
    return correlate(floats("first", first), floats("second", second), window)


def spatial_correlation(
    first: TensorLike,
    second: TensorLike,
    *,
    kernel_size: Spatial = 1,
    patch_size: Spatial = 1,
    stride: Spatial = 1,
    padding: Spatial = 0,
    dilation: Spatial = 1,
    dilation_patch: Spatial = 1,
) -> tf.Tensor:
    """`tf_flowops.spatial_correlation` in plain TensorFlow."""
    window = sampler_window(kernel_size, patch_size, stride, padding, dilation, dilation_patch)
    costs = correlate(floats("first", first), floats("second", second), window)
    return tf.reshape(costs, [*sizes(costs, 4)[:3], *window.patch_size])


def _pad(maps: tf.Tensor, margin: Pair) -> tf.Tensor:
    return tf.pad(maps, [(0, 0), (margin[0], margin[0]), (margin[1], margin[1]), (0, 0)])


def correlate(first: tf.Tensor, second: tf.Tensor, window: Window) -> tf.Tensor:
    if window.patch_size[0] * window.patch_size[1] > _MOST_DISPLACEMENTS:
        raise ValueError(
            f"in float64 or plain TensorFlow, a correlation may have at most {_MOST_DISPLACEMENTS} "
            f"displacements, got {window.patch_size[0]} by {window.patch_size[1]}"
        )
    batch, height, width, channels = sizes(first, 4)
    shifts_y, shifts_x = (
        range(shift, shift + patch * step, step)
        for shift, patch, step in zip(
            window.first_shift, window.patch_size, window.dilation_patch, strict=True
        )
    )
    top, left = max(map(abs, shifts_y)), max(map(abs, shifts_x))
    anchor, padded = widen(first), _pad(widen(second), (top, left))
    reduce = tf.reduce_mean if window.mean else tf.reduce_sum
    costs = []
    for dy, dx in itertools.product(shifts_y, shifts_x):
        product = anchor * tf.slice(padded, [0, top + dy, left + dx, 0], [-1, height, width, -1])
        if window.groups > 1:
            grouped = [batch, height, width, window.groups, channels // window.groups]
            costs.append(reduce(tf.reshape(product, grouped), -1))
        else:
            costs.append(reduce(product, -1, keepdims=True))
    return tf.cast(_pool(tf.concat(costs, -1), window), first.dtype)


def _pool(costs: tf.Tensor, window: Window) -> tf.Tensor:
    """Sums or averages the costs of single pixels over the kernel."""
    if (window.kernel_size, window.stride, window.padding) == ((1, 1), (1, 1), (0, 0)):
        return costs
    rows, columns = (
        [slice(tap * gap, (tap + 1 - taps) * gap or None, stride) for tap in range(taps)]
        for taps, gap, stride in zip(
            window.kernel_size, window.dilation, window.stride, strict=True
        )
    )
    # FlowNet's spelling can ask for a negative padding, which crops.
    top, left = (max(-margin, 0) for margin in window.padding)
    if top or left:
        costs = costs[:, top : -top or None, left : -left or None]
    padded = _pad(costs, (window.padding[0] + top, window.padding[1] + left))
    total = tf.add_n([padded[:, row, column] for row in rows for column in columns])
    return total / (len(rows) * len(columns)) if window.mean else total
