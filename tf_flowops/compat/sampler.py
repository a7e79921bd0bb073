"""The interface of Clément Pinard's spatial correlation sampler."""

from typing import Any

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import Spatial, TensorLike
from tf_flowops._core.registry import register
from tf_flowops.compat._layout import to_nhwc
from tf_flowops.layers import FlowLayer


def spatial_correlation_sample(
    input1: TensorLike,
    input2: TensorLike,
    kernel_size: Spatial = 1,
    patch_size: Spatial = 1,
    stride: Spatial = 1,
    padding: Spatial = 0,
    dilation: Spatial = 1,
    dilation_patch: Spatial = 1,
    name: str | None = None,
) -> tf.Tensor:
    """`tf_flowops.spatial_correlation` from two maps [N, C, H, W] to [N, Ph, Pw, Ho, Wo]."""
    with tf.name_scope(name or "spatial_correlation_sample"):
        costs = functional.spatial_correlation(
            to_nhwc("input1", input1),
            to_nhwc("input2", input2),
            kernel_size=kernel_size,
            patch_size=patch_size,
            stride=stride,
            padding=padding,
            dilation=dilation,
            dilation_patch=dilation_patch,
        )
        return tf.transpose(costs, [0, 3, 4, 1, 2])


@register
class SpatialCorrelationSampler(FlowLayer):
    """`spatial_correlation_sample` as a layer, called as `sampler(input1, input2)`."""

    def __init__(
        self,
        kernel_size: Spatial = 1,
        patch_size: Spatial = 1,
        stride: Spatial = 1,
        padding: Spatial = 0,
        dilation: Spatial = 1,
        dilation_patch: Spatial = 1,
        **kwargs: Any,
    ) -> None:
        options = {
            "kernel_size": kernel_size,
            "patch_size": patch_size,
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "dilation_patch": dilation_patch,
        }
        super().__init__(options, **kwargs)

    def call(self, input1: tf.Tensor, input2: tf.Tensor) -> tf.Tensor:
        maps = self.cast_features(input1), self.cast_features(input2)
        return spatial_correlation_sample(*maps, **self.options)
