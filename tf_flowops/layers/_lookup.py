"""`tf_flowops.CorrelationPyramid` as two layers: one builds the pyramid, and one reads it."""

from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import Spatial
from tf_flowops._core.registry import register
from tf_flowops.functional import build_pyramid, look_up
from tf_flowops.layers._base import OpLayer


@register
class CorrelationPyramid(OpLayer):
    """Turns `[first, second]` into an opaque list of tensors for `CorrelationLookup`."""

    function = build_pyramid
    input_names = feature_names = ("first", "second")
    channel_axes = 0

    def __init__(self, levels: int = 4, *, pool: Spatial = 2, **kwargs: Any) -> None:
        super().__init__({"levels": levels, "pool": pool}, **kwargs)


@register
class CorrelationLookup(OpLayer):
    """The costs for `[pyramid, coords]`, in the pyramid's type. It can be called in a loop."""

    def __init__(self, radius: Spatial = 4, **kwargs: Any) -> None:
        super().__init__({"radius": radius}, **kwargs)

    def call(self, inputs: Any) -> tf.Tensor:
        match inputs:
            case [[first, second, layout], coords]:
                coords = self.channels_last(coords)
                return self.in_data_format(look_up([first, second, layout], coords, **self.options))
        raise ValueError(
            "CorrelationLookup takes the list [pyramid, coords], where pyramid is the list that "
            "the CorrelationPyramid layer returned"
        )
