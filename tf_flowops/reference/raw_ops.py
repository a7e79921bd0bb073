"""The twins under the native ops' names and arguments, for a portable export to call instead."""

from typing import Any, NamedTuple

import tensorflow as tf

from tf_flowops import reference
from tf_flowops._core.arguments import Pair, TensorLike, sizes
from tf_flowops._core.correlation_window import Window
from tf_flowops._core.sampling import Sampling
from tf_flowops._core.sparse_kernel import SparseKernel, dense_kernel
from tf_flowops.reference._correlation import correlate
from tf_flowops.reference._lookup import CorrelationPyramid, WindowPyramid
from tf_flowops.reference._precision import widen
from tf_flowops.reference._prroi_pool import pool
from tf_flowops.reference._warp import resample

_EPSILON = 1e-7
_DENOMINATORS = {
    "addeps": lambda weight: weight + _EPSILON,
    "zeroeps": lambda weight: tf.where(tf.equal(weight, 0), 1.0, weight),
    "clipeps": lambda weight: tf.maximum(weight, _EPSILON),
}

flow_ops_convex_upsample = reference.convex_upsample
flow_ops_downsample = reference.downsample
flow_ops_forward_warp = reference.forward_warp


def flow_ops_correlation(first: tf.Tensor, second: tf.Tensor, **window: Any) -> tf.Tensor:
    return correlate(first, second, Window(**window))


def flow_ops_warp(image: tf.Tensor, where: tf.Tensor, **how: Any) -> tf.Tensor:
    return resample(image, where, Sampling(**how))


def flow_ops_warp_labels(image: tf.Tensor, where: tf.Tensor, **how: Any) -> tf.Tensor:
    return flow_ops_warp(image, where, **how, interpolation="nearest")


def flow_ops_prroi_pool(
    features: tf.Tensor, rois: tf.Tensor, output_size: Pair, spatial_scale: float
) -> tf.Tensor:
    # The boxes stay float32, since LiteRT cannot compute in float64.
    return pool(features, rois, output_size, spatial_scale)


class Splat(NamedTuple):
    splatted: tf.Tensor


def flow_ops_softsplat(
    image: tf.Tensor, flow: tf.Tensor, metric: tf.Tensor, mode: str, denominator: str
) -> Splat:
    if mode in ("sum", "average"):
        metric = None
    if denominator == "exact" or mode == "sum":
        return Splat(reference.softsplat(image, flow, metric, mode=mode))
    values = widen(image)
    mass = tf.ones_like(flow[..., :1]) if metric is None else metric
    if mode == "softmax":
        # The mean cannot overflow, and beside a weight this large the epsilon is nothing.
        weight = reference.softsplat(tf.exp(tf.minimum(mass, 60.0)), flow, mode="sum")
        sums = weight * reference.softsplat(values, flow, metric, mode=mode)
    else:
        weight, sums = (reference.softsplat(x, flow, mode="sum") for x in (mass, mass * values))
    return Splat(tf.cast(sums / _DENOMINATORS[denominator](weight), image.dtype))


def flow_ops_pyramid(
    maps: tf.Tensor, like: tf.Tensor, levels: int, pool: Pair, any_grid: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """The maps as they are, and a tensor whose shape carries the options to the lookup."""
    return maps, tf.zeros([0, *sizes(maps, 4)[1:], levels, *pool])


def flow_ops_correlation_lookup(
    first: tf.Tensor, second: tf.Tensor, layout: tf.Tensor, coords: tf.Tensor, radius: Pair
) -> tf.Tensor:
    """Through the all-pairs volume, where that is no larger than one level's windows."""
    levels, *pooling = layout.shape[4:7]
    options: dict[str, Any] = {"levels": levels, "radius": radius, "pool": pooling}
    _, height, width, channels = sizes(second, 4)
    is_small = height * width <= (2 * radius[0] + 2) * (2 * radius[1] + 2) * channels

    def by_windows() -> tf.Tensor:
        return WindowPyramid(first, second, **options)(coords)

    # TensorFlow and LiteRT's converter merge the equal volumes of repeated lookups.
    if isinstance(is_small, bool):
        return CorrelationPyramid(first, second, **options)(coords) if is_small else by_windows()
    # They cannot do so inside a branch, so the volume is made outside, and empty if unused.
    rows = height * tf.cast(is_small, tf.int32)
    by_volume = CorrelationPyramid(first, second[:, :rows], **options)
    return tf.cond(is_small, lambda: by_volume(coords), by_windows)


def flow_ops_deform_conv2d(
    image: tf.Tensor,
    offsets: tf.Tensor,
    kernel: tf.Tensor,
    mask: TensorLike,
    bias: TensorLike,
    use_mask: bool,
    use_bias: bool,
    **options: Any,
) -> tf.Tensor:
    mask, bias = mask if use_mask else None, bias if use_bias else None
    return reference.deform_conv2d(image, offsets, kernel, mask, bias, **_padded(**options))


def flow_ops_sparse_conv2d(
    image: tf.Tensor,
    bias: TensorLike,
    use_bias: bool,
    values: tf.Tensor,
    row_starts: tf.Tensor,
    columns: tf.Tensor,
    kernel_size: Pair,
    kernel_channels: int,
    filters: int,
    **options: Any,
) -> tf.Tensor:
    kernel = _kernel(values, row_starts, columns, kernel_size, kernel_channels, filters)
    return reference.sparse_conv2d(image, kernel, bias if use_bias else None, **_padded(**options))


def _padded(same: bool, padding_before: Pair, padding_after: Pair, **rest: Any) -> dict[str, Any]:
    """A convolution's attributes, as its function takes them."""
    sides = [(0, 0), *zip(padding_before, padding_after, strict=True), (0, 0)]
    return {"padding": "same" if same else sides, **rest}


def flow_ops_sparse_kernel_to_dense(values: tf.Tensor, **structure: Any) -> tf.Tensor:
    return dense_kernel(_kernel(values, **structure), tf.float32)


def _kernel(
    values: tf.Tensor,
    row_starts: tf.Tensor,
    columns: tf.Tensor,
    kernel_size: Pair,
    kernel_channels: int,
    filters: int,
) -> SparseKernel:
    return SparseKernel(values, row_starts, columns, (*kernel_size, kernel_channels, filters))
