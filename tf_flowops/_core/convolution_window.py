"""A convolution's strides, dilations and padding, in any of `tf.nn.conv2d`'s spellings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tf_flowops._core.arguments import Pair, Spatial, choice, pair

Padding = str | Spatial | Sequence[Sequence[int]]

MAX_STEP = 4096


class Window(NamedTuple):
    strides: Pair
    dilations: Pair
    same: bool
    padding_before: Pair
    padding_after: Pair


def window(strides: Spatial, padding: Padding, dilations: Spatial) -> Window:
    same = False
    if isinstance(padding, str):
        same = choice("padding", padding.lower(), ("valid", "same")) == "same"
        padding = 0
    before, after = _sides(padding)
    return Window(_steps("strides", strides), _steps("dilations", dilations), same, before, after)


def _steps(name: str, value: Any) -> Pair:
    if isinstance(value, Sequence) and len(value) == 1:
        value = value[0]
    elif isinstance(value, Sequence) and len(value) == 4 and value[0] == value[3] == 1:
        value = value[1:3]
    return pair(name, value, 1, MAX_STEP)


def _sides(padding: Any) -> tuple[Pair, Pair]:
    if not (isinstance(padding, Sequence) and len(padding) == 4):
        return pair("padding", padding, 0), pair("padding", padding, 0)
    batch, (top, bottom), (left, right), channels = (pair("padding", axis, 0) for axis in padding)
    if any(batch + channels):
        raise ValueError(f"padding must leave the batch and the channels alone, got {padding!r}")
    return (top, left), (bottom, right)
