"""The layer that resizes flow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import Spatial, integer
from tf_flowops._core.fields import Extent, as_flow, as_size, axes_of, sides_of
from tf_flowops._core.registry import register
from tf_flowops.geometry import resize_flow
from tf_flowops.layers._base import OpLayer


@register
class ResizeFlow(OpLayer):
    """`geometry.resize_flow`, to a fixed `size` or by a `scale`. The result is float32.

    Either is one number or a (vertical, horizontal) pair, and for volumes one number or three, with
    the depth first. A scaled size is rounded.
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
        if scale is not None and (np.shape(scale) not in ((), (2,), (3,)) or not np.min(scale) > 0):
            raise ValueError(f"scale must be one, two or three positive numbers, got {scale}")
        if size is not None:
            size = as_size(size) if np.ndim(size) else integer("size", size)
        super().__init__({"size": size, "scale": scale}, **kwargs)

    @staticmethod
    def function(flow: tf.Tensor, size: Any, scale: Any) -> tf.Tensor:
        flow = as_flow(flow, volumes=True)
        given = scale if size is None else size
        each = np.asarray(given).tolist() if np.ndim(given) else [given] * axes_of(flow)
        if size is None:
            each = list(map(_scaled, sides_of(flow, len(each)), each))
        return resize_flow(flow, each)


def _scaled(extent: Extent, scale: float) -> Extent:
    if isinstance(extent, int):
        return max(round(extent * scale), 1)
    return tf.maximum(tf.cast(tf.round(tf.cast(extent, tf.float64) * scale), tf.int32), 1)
