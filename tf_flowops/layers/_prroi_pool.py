"""The RoI pooling layer."""

from typing import Any

from tf_flowops import functional
from tf_flowops._core.arguments import Spatial
from tf_flowops._core.pool_options import pool_options
from tf_flowops._core.registry import register
from tf_flowops.layers._base import OpLayer


@register
class PrRoIPool(OpLayer):
    """`tf_flowops.prroi_pool` on `[features, rois]`."""

    function = functional.prroi_pool
    input_names = ("features", "rois")
    feature_names = ("features",)

    def __init__(self, output_size: Spatial, spatial_scale: float = 1.0, **kwargs: Any) -> None:
        bins, scale = pool_options(output_size, spatial_scale)
        super().__init__({"output_size": bins, "spatial_scale": scale}, **kwargs)
