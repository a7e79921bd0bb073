"""Cost volume layers."""

from typing import Any

from tf_flowops import functional
from tf_flowops._core.arguments import Spatial
from tf_flowops._core.registry import register
from tf_flowops.layers._base import OpLayer


@register
class Correlation(OpLayer):
    """`tf_flowops.correlation` on `[first, second]`."""

    function = functional.correlation
    input_names = feature_names = ("first", "second")

    def __init__(
        self,
        max_displacement: Spatial = 4,
        *,
        displacement_stride: Spatial = 1,
        kernel_size: Spatial = 1,
        stride: Spatial = 1,
        offset: Spatial = 0,
        groups: int = 1,
        **kwargs: Any,
    ) -> None:
        options = {
            "max_displacement": max_displacement,
            "displacement_stride": displacement_stride,
            "kernel_size": kernel_size,
            "stride": stride,
            "offset": offset,
            "groups": groups,
        }
        super().__init__(options, **kwargs)


@register
class SpatialCorrelation(OpLayer):
    """`tf_flowops.spatial_correlation` on `[first, second]`.

    With channels first, the result is [N, Ph, Pw, Ho, Wo].
    """

    function = functional.spatial_correlation
    input_names = feature_names = ("first", "second")
    channel_axes = 2

    def __init__(
        self,
        *,
        kernel_size: Spatial = 1,
        patch_size: Spatial = 1,
        stride: Spatial = 1,
        padding: Spatial = 0,
        dilation: Spatial = 1,
        dilation_patch: Spatial = 1,
        **kwargs: Any,
    ) -> None:
        options = {
            "kernel_size": kernel_size,
            "patch_size": patch_size,
            "stride": stride,
            "padding": padding,
            "dilation": dilation,
            "dilation_patch": dilation_patch,
        }
        super().__init__(options, **kwargs)
