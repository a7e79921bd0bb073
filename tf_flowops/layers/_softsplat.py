"""The splatting layer."""

from typing import Any

from tf_flowops import functional
from tf_flowops._core.arguments import choice
from tf_flowops._core.registry import register
from tf_flowops._core.splat_modes import MODES
from tf_flowops.layers._base import OpLayer


@register
class Softsplat(OpLayer):
    """`tf_flowops.softsplat` on `[image, flow]` or `[image, flow, metric]`."""

    function = functional.softsplat
    input_names = ("image", "flow", "metric")
    feature_names = ("image",)
    optional_inputs = 1

    def __init__(self, mode: str, **kwargs: Any) -> None:
        super().__init__({"mode": choice("mode", mode, MODES)}, **kwargs)
