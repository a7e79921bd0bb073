"""The interface of PreciseRoIPooling (Jiang et al. 2018)."""

from typing import Any

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.registry import register
from tf_flowops.compat._layout import to_nchw, to_nhwc
from tf_flowops.layers import FlowLayer


def prroi_pool2d(
    features: TensorLike,
    rois: TensorLike,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    name: str | None = None,
) -> tf.Tensor:
    """`tf_flowops.prroi_pool` from features [N, C, H, W] to [R, C, Ph, Pw]."""
    bins = int(pooled_height), int(pooled_width)  # upstream takes 7.0 too
    with tf.name_scope(name or "prroi_pool2d"):
        return to_nchw(
            functional.prroi_pool(to_nhwc("features", features), rois, bins, spatial_scale)
        )


@register
class PrRoIPool2D(FlowLayer):
    """`prroi_pool2d` as a layer, called as `pool(features, rois)`."""

    def __init__(
        self, pooled_height: int, pooled_width: int, spatial_scale: float, **kwargs: Any
    ) -> None:
        options = {
            "pooled_height": pooled_height,
            "pooled_width": pooled_width,
            "spatial_scale": spatial_scale,
        }
        super().__init__(options, **kwargs)

    def call(self, features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
        return prroi_pool2d(self.cast_features(features), rois, **self.options)
