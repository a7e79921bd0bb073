"""RAFT's learned upsampling as a layer."""

from typing import Any

from tf_flowops import functional
from tf_flowops._core.registry import register
from tf_flowops.layers._base import OpLayer


@register
class ConvexUpsample(OpLayer):
    """`tf_flowops.convex_upsample` on `[flow, mask]`. The result keeps the flow's type."""

    function = functional.convex_upsample
    input_names = ("flow", "mask")
    feature_names = ("mask",)

    def __init__(self, factor: int = 8, **kwargs: Any) -> None:
        super().__init__({"factor": factor}, **kwargs)
