"""The layer that counts where pixels land."""

from typing import Any

from tf_flowops import functional
from tf_flowops._core.registry import register
from tf_flowops.layers._base import OpLayer


@register
class ForwardWarp(OpLayer):
    """`tf_flowops.forward_warp` on a flow. The result is float32 under every policy."""

    function = functional.forward_warp
    input_names = ("flow",)
    feature_names = ()

    def __init__(self, **kwargs: Any) -> None:
        super().__init__({}, **kwargs)
