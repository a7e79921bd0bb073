"""The sampling layers."""

from typing import Any

from tf_flowops import functional
from tf_flowops._core.registry import register
from tf_flowops.layers._base import OpLayer


@register
class BackwardWarp(OpLayer):
    """`tf_flowops.backward_warp` on `[image, flow]`."""

    function = functional.backward_warp
    input_names = ("image", "flow")
    feature_names = ("image",)

    def __init__(
        self, *, border: str = "zero", interpolation: str = "bilinear", **kwargs: Any
    ) -> None:
        super().__init__({"border": border, "interpolation": interpolation}, **kwargs)


@register
class Sample(OpLayer):
    """`tf_flowops.sample` on `[image, coords]`."""

    function = functional.sample
    input_names = ("image", "coords")
    feature_names = ("image",)

    def __init__(
        self, *, border: str = "zero", interpolation: str = "bilinear", **kwargs: Any
    ) -> None:
        super().__init__({"border": border, "interpolation": interpolation}, **kwargs)
