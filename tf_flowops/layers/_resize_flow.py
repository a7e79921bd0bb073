"""The layer that resizes flow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import Spatial, pair
from tf_flowops._core.fields import Extent, as_flow, size_of
from tf_flowops._core.registry import register
from tf_flowops.geometry import resize_flow
from tf_flowops.layers._base import OpLayer


@register
class ResizeFlow(OpLayer):
    """`geometry.resize_flow`, to a fixed `size` or by a `scale`. The result is float32.

    Either is one number or a (vertical, horizontal) pair. A scaled size is rounded.
    """

    input_names = ("flow",)
    feature_names = ()

    def __init__(
        self,
        size: Spatial | None = None,
        *,
        scale: float | Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        if (size is None) == (scale is None):
            raise ValueError(f"give either size or scale, got size={size} and scale={scale}")
        if scale is not None and (np.shape(scale) not in ((), (2,)) or not np.min(scale) > 0):
            raise ValueError(f"scale must be one positive number or two, got {scale}")
        size = None if size is None else pair("size", size)
        super().__init__({"size": size, "scale": scale}, **kwargs)

    @staticmethod
    def function(flow: tf.Tensor, size: Any, scale: Any) -> tf.Tensor:
        if size is None:
            scales = np.broadcast_to(scale, 2).tolist()
            size = list(map(_scaled, size_of(as_flow(flow)), scales))
        return resize_flow(flow, size)


def _scaled(extent: Extent, scale: float) -> Extent:
    if isinstance(extent, int):
        return max(round(extent * scale), 1)
    return tf.maximum(tf.cast(tf.round(tf.cast(extent, tf.float64) * scale), tf.int32), 1)
