"""The flow ops of TensorFlow Addons."""

from typing import Any

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import TensorLike, choice, floats, positions, sizes, wide_type
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.registry import register
from tf_flowops.compat._flownet import padded_correlation
from tf_flowops.compat._layout import to_nchw, to_nhwc
from tf_flowops.layers import OpLayer


@tf.function(autograph=False)
def dense_image_warp(image: TensorLike, flow: TensorLike, name: str | None = None) -> tf.Tensor:
    """Reads `image` [N, H, W, C] at each pixel minus its `flow`, (dy, dx). The edge repeats."""
    with tf.name_scope(name or "dense_image_warp"):
        image = _image("image", image)
        flow = positions("flow", flow, wide_type(image))
        return functional.backward_warp(image, -flow[..., ::-1], border="clamp")


@tf.function(autograph=False)
def interpolate_bilinear(
    grid: TensorLike, query_points: TensorLike, indexing: str = "ij", name: str | None = None
) -> tf.Tensor:
    """Reads `grid` [N, H, W, C] at `query_points` [N, Q, 2], or [1, Q, 2] for all images alike.

    A point is (y, x) if `indexing` is `"ij"`, and (x, y) if it is `"xy"`. The edge repeats.
    """
    with tf.name_scope(name or "interpolate_bilinear"):
        grid = _image("grid", grid)
        points = coordinates("query_points", query_points, grid, wide_type(grid))
        if not any(points.shape.is_compatible_with([n, None, 2]) for n in (1, grid.shape[0])):
            raise ValueError(
                f"query_points must have shape [N, Q, 2] or [1, Q, 2] for a grid of shape "
                f"{grid.shape}, got {points.shape}"
            )
        if choice("indexing", indexing, ("ij", "xy")) == "ij":
            points = points[..., ::-1]
        points = tf.ensure_shape(points, [None, None, 2])
        for_each_image = tf.broadcast_to(points, [sizes(grid, 4)[0], sizes(points, 3)[1], 2])
        return functional.sample(grid, for_each_image, border="clamp")


def resampler(data: TensorLike, warp: TensorLike, name: str | None = None) -> tf.Tensor:
    """Reads `data` [N, H, W, C] at the (x, y) positions `warp` [N, ..., 2], with zeros outside."""
    with tf.name_scope(name or "resampler"):
        return functional.sample(_image("data", data), warp, border="zero")


def _image(name: str, value: TensorLike) -> tf.Tensor:
    tensor = floats(name, value)
    if tensor.shape.rank not in (4, None):
        raise ValueError(f"{name} must have shape [N, H, W, C], got {tensor.shape.as_list()}")
    return tensor if tensor.shape.rank else tf.ensure_shape(tensor, [None] * 4)


def _correlation_cost(
    input_a: tf.Tensor, input_b: tf.Tensor, data_format: str, **attributes: int
) -> tf.Tensor:
    if data_format == "channels_last":
        return padded_correlation(input_a, input_b, **attributes)
    maps = to_nhwc("input_a", input_a), to_nhwc("input_b", input_b)
    return to_nchw(padded_correlation(*maps, **attributes))


@register
class CorrelationCost(OpLayer):
    """FlowNetC's cost volume of `[input_a, input_b]`, in the layout of the inputs."""

    function = _correlation_cost
    input_names = feature_names = ("input_a", "input_b")
    channel_axes = 0  # the function itself follows `data_format`

    def __init__(
        self,
        kernel_size: int,
        max_displacement: int,
        stride_1: int,
        stride_2: int,
        pad: int,
        data_format: str,
        **kwargs: Any,
    ) -> None:
        options = {
            "kernel_size": kernel_size,
            "max_displacement": max_displacement,
            "stride_1": stride_1,
            "stride_2": stride_2,
            "pad": pad,
            "data_format": data_format,
        }
        choice("data_format", data_format, ("channels_last", "channels_first"))
        super().__init__(options, data_format=data_format, **kwargs)

    def prepared(self, name: str, tensor: tf.Tensor) -> tf.Tensor:
        return self.cast_features(tensor)
