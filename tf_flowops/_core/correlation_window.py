"""Translates each public form of correlation into the one set of attributes that the op takes."""

from typing import NamedTuple

from tf_flowops._core.arguments import Pair, Spatial, integer, pair

MAX_KERNEL = 1024


class Window(NamedTuple):
    """Displacement i of an axis is first_shift + i * dilation_patch, for i < patch_size."""

    kernel_size: Pair
    dilation: Pair
    stride: Pair
    padding: Pair
    patch_size: Pair
    dilation_patch: Pair
    first_shift: Pair
    groups: int
    mean: bool


def centred_window(
    max_displacement: Spatial,
    displacement_stride: Spatial,
    kernel_size: Spatial,
    stride: Spatial,
    offset: Spatial = 0,
    groups: int = 1,
) -> Window:
    reach = pair("max_displacement", max_displacement, minimum=0, maximum=2**22)
    step = pair("displacement_stride", displacement_stride, maximum=2**22)
    kernel = pair("kernel_size", kernel_size, maximum=MAX_KERNEL)
    centre = pair("offset", offset, minimum=-(2**22), maximum=2**22)
    if not (kernel[0] % 2 and kernel[1] % 2):
        raise ValueError(f"kernel_size must be odd, got {kernel_size}")
    radius = reach[0] // step[0], reach[1] // step[1]
    return Window(
        kernel_size=kernel,
        dilation=(1, 1),
        stride=pair("stride", stride),
        padding=(kernel[0] // 2, kernel[1] // 2),
        patch_size=(2 * radius[0] + 1, 2 * radius[1] + 1),
        dilation_patch=step,
        first_shift=(centre[0] - radius[0] * step[0], centre[1] - radius[1] * step[1]),
        groups=integer("groups", groups),
        mean=True,
    )


def sampler_window(
    kernel_size: Spatial,
    patch_size: Spatial,
    stride: Spatial,
    padding: Spatial,
    dilation: Spatial,
    dilation_patch: Spatial,
) -> Window:
    patch, step = pair("patch_size", patch_size), pair("dilation_patch", dilation_patch)
    return Window(
        kernel_size=pair("kernel_size", kernel_size, maximum=MAX_KERNEL),
        dilation=pair("dilation", dilation),
        stride=pair("stride", stride),
        padding=pair("padding", padding, minimum=0),
        patch_size=patch,
        dilation_patch=step,
        first_shift=(-((patch[0] - 1) // 2) * step[0], -((patch[1] - 1) // 2) * step[1]),
        groups=1,
        mean=False,
    )
