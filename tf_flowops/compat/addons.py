"""The flow ops of TensorFlow Addons."""

from typing import Any

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import TensorLike, choice, positions
from tf_flowops._core.registry import register
from tf_flowops.compat._flownet import padded_correlation
from tf_flowops.compat._layout import to_nchw, to_nhwc
from tf_flowops.layers import OpLayer


def dense_image_warp(image: TensorLike, flow: TensorLike, name: str | None = None) -> tf.Tensor:
    """Reads `image` [N, H, W, C] at each pixel minus its `flow`, (dy, dx). The edge repeats."""
    with tf.name_scope(name or "dense_image_warp"):
        return functional.backward_warp(image, -positions("flow", flow)[..., ::-1], border="clamp")


def resampler(data: TensorLike, warp: TensorLike, name: str | None = None) -> tf.Tensor:
    """Reads `data` [N, H, W, C] at the (x, y) positions `warp` [N, ..., 2], with zeros outside."""
    with tf.name_scope(name or "resampler"):
        return functional.sample(data, warp, border="zero")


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
            "data_format": choice("data_format", data_format, ("channels_last", "channels_first")),
        }
        super().__init__(options, **kwargs)
