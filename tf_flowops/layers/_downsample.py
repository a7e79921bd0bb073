"""The layer of block means."""

from typing import Any

from tf_flowops import functional
from tf_flowops._core.registry import register
from tf_flowops.layers._base import OpLayer


@register
class Downsample(OpLayer):
    """`tf_flowops.downsample` on an image."""

    function = functional.downsample
    input_names = feature_names = ("image",)

    def __init__(self, scale: int = 2, **kwargs: Any) -> None:
        super().__init__({"scale": scale}, **kwargs)
