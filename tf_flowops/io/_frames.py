"""What passes from a clip's reader to a clip's writer."""

import dataclasses
from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from tf_flowops.io._pixels import Levels


class Frame(NamedTuple):
    """One frame of a clip. `read` gives its pixels, on any thread."""

    time: Fraction
    duration: Fraction
    read: Callable[[], np.ndarray]


@dataclasses.dataclass(frozen=True)
class StackLook:
    """How to store frames in a TIFF stack.

    Attributes:
        planes, channels: those that lie side by side on a frame's last axis, in this nesting.
        levels: turns pixels back into the numbers that they were made from.
        tags, metadata: for tifffile, such as the size of a pixel and its unit.
    """

    planes: int = 1
    channels: int = 1
    levels: Levels | None = None
    tags: dict[str, Any] = dataclasses.field(default_factory=dict)
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Look:
    """How to show a clip's pixels, in FFmpeg's numbers. The default is BT.709, limited range."""

    pixel_aspect: Fraction = Fraction(1)
    colorspace: int = 1
    color_range: int = 1
    color_primaries: int = 1
    color_trc: int = 1
    stack: StackLook = dataclasses.field(default_factory=StackLook)
