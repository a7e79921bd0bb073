"""Both interfaces of softmax splatting (Niklaus and Liu 2020), on tensors [N, C, H, W]."""

from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, choice
from tf_flowops._core.registry import register
from tf_flowops._core.splat_modes import MODES, MODES_WITH_METRIC
from tf_flowops.compat._layout import to_nchw, to_nhwc
from tf_flowops.functional import splat
from tf_flowops.layers import FlowLayer

_LEGACY_MODES = dict(zip(("summation", "average", "linear", "softmax"), MODES, strict=True))
_CURRENT_MODES = dict(zip(("sum", "avg", "linear", "soft"), MODES, strict=True))
_SUFFIXES = ("", "-addeps", "-zeroeps", "-clipeps")
_CURRENT_NAMES = tuple(name + suffix for name in _CURRENT_MODES for suffix in _SUFFIXES)


def softsplat(
    tenIn: TensorLike,
    tenFlow: TensorLike,
    tenMetric: TensorLike,
    strMode: str,
    name: str | None = None,
) -> tf.Tensor:
    """The current interface.

    `strMode` is `"sum"`, `"avg"`, `"linear"` or `"soft"`. A suffix says what the weight Z becomes
    before it divides: Z + 1e-7 (`-addeps`, the default), 1 where Z is 0 (`-zeroeps`), or at least
    1e-7 (`-clipeps`).
    """
    mode, _, denominator = choice("strMode", strMode, _CURRENT_NAMES).partition("-")
    with tf.name_scope(name or "softsplat"):
        return _splat(tenIn, tenFlow, tenMetric, _CURRENT_MODES[mode], denominator or "addeps")


def FunctionSoftsplat(
    tenInput: TensorLike,
    tenFlow: TensorLike,
    tenMetric: TensorLike,
    strType: str,
    name: str | None = None,
) -> tf.Tensor:
    """The older interface, which ignores a spare metric and divides by 1 where the weight is 0.

    `strType` is `"summation"`, `"average"`, `"linear"` or `"softmax"`.
    """
    mode = _LEGACY_MODES[choice("strType", strType, tuple(_LEGACY_MODES))]
    metric = tenMetric if mode in MODES_WITH_METRIC else None
    with tf.name_scope(name or "FunctionSoftsplat"):
        return _splat(tenInput, tenFlow, metric, mode, "zeroeps")


@register
class ModuleSoftsplat(FlowLayer):
    """`FunctionSoftsplat` as a layer, called as `module(tenInput, tenFlow, tenMetric)`."""

    def __init__(self, strType: str, **kwargs: Any) -> None:
        super().__init__({"strType": choice("strType", strType, tuple(_LEGACY_MODES))}, **kwargs)

    def call(
        self, tenInput: tf.Tensor, tenFlow: tf.Tensor, tenMetric: tf.Tensor | None = None
    ) -> tf.Tensor:
        return FunctionSoftsplat(self.cast_features(tenInput), tenFlow, tenMetric, **self.options)


def _splat(
    image: TensorLike, flow: TensorLike, metric: TensorLike, mode: str, denominator: str
) -> tf.Tensor:
    metric = None if metric is None else to_nhwc("tenMetric", metric)
    image, flow = to_nhwc("the input", image), to_nhwc("tenFlow", flow)
    return to_nchw(splat(image, flow, metric, mode, denominator))
