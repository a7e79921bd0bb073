"""Losses against true flow. Unknown pixels add neither to a loss nor to its gradient."""

from collections import abc

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import (
    as_xy,
    axes_of,
    known_flow,
    labelled_difference,
    length,
    masked_mean,
    pixel_weights,
    sides_of,
    size_of,
)
from tf_flowops._core.registry import register
from tf_flowops.geometry import resize_flow
from tf_flowops.losses._base import FlowLoss, as_predictions, at_level
from tf_flowops.metrics import end_point_error

_LEVEL_WEIGHTS = (0.32, 0.08, 0.02, 0.01, 0.005)


def end_point(
    true: TensorLike, predicted: TensorLike, valid: TensorLike | None = None
) -> tf.Tensor:
    """The mean end-point error over the valid pixels. An exact prediction has gradient 0."""
    return end_point_error(true, predicted, valid)


def sequence(
    true: TensorLike,
    predictions: TensorLike,
    valid: TensorLike | None = None,
    *,
    gamma: float = 0.8,
    max_flow: float | None = 400.0,
) -> tf.Tensor:
    """RAFT's loss: each prediction's mean absolute error, times `gamma` per step before the last.

    The mean is over both components of the valid pixels whose true flow is shorter than
    `max_flow`. A prediction of another size is first resized to the truth's.
    """
    true, known = known_flow(true, valid, "true", volumes=True)
    if max_flow is not None:
        known &= length(true) < max_flow
    weights, axes = pixel_weights(known, valid), axes_of(true)
    total = 0.0
    for flow in as_predictions(predictions):
        if (
            flow.shape[-1 - axes : -1] != true.shape[-1 - axes : -1]
            or None in true.shape[-1 - axes :]
        ):
            flow = resize_flow(flow, sides_of(true, axes))
        difference, _, _ = labelled_difference(true, flow, known, volumes=True)
        total = gamma * total + masked_mean(tf.reduce_mean(tf.abs(difference), axis=-1), weights)
    return total


def multi_scale(
    true: TensorLike,
    predictions: TensorLike,
    valid: TensorLike | None = None,
    *,
    weights: abc.Sequence[float] = _LEVEL_WEIGHTS,
    unit: float = 20.0,
) -> tf.Tensor:
    """PWC-Net's loss: each level's summed end-point error against the block-averaged truth.

    `weights` runs from coarse to fine. Errors are in full-resolution pixels divided by `unit`. A
    level's sum is its mean over valid pixels times its area, so sparse labels weigh as dense do.
    """
    true, known = known_flow(true, valid, "true")
    predictions = as_predictions(predictions)
    if len(predictions) != len(weights):
        raise ValueError(
            f"got {len(predictions)} predictions but {len(weights)} weights: "
            "give one weight for each level, from coarse to fine"
        )
    known = pixel_weights(known, valid)
    full_size = as_xy(size_of(true))
    total = 0.0
    for weight, flow in zip(weights, predictions, strict=True):
        size = as_xy(size_of(flow))
        to_units = full_size / size / unit
        level_true, level_known = at_level(true, known, flow)
        error = end_point(level_true * to_units, flow * to_units, level_known)
        total += weight * tf.reduce_prod(size) * error
    return total


@register
class EndPoint(FlowLoss):
    """`end_point` of the final prediction, called as `loss(true, predictions, valid=None)`."""

    def __init__(self, *, name: str | None = None) -> None:
        super().__init__(name)

    def call(self, y_true: TensorLike, y_pred: TensorLike, valid: TensorLike = None) -> tf.Tensor:
        return end_point(y_true, as_predictions(y_pred)[-1], valid)


@register
class Sequence(FlowLoss):
    """`sequence`, called as `loss(true, predictions, valid=None)`."""

    def __init__(
        self, gamma: float = 0.8, *, max_flow: float | None = 400.0, name: str | None = None
    ) -> None:
        super().__init__(name, gamma=gamma, max_flow=max_flow)

    def call(self, y_true: TensorLike, y_pred: TensorLike, valid: TensorLike = None) -> tf.Tensor:
        return sequence(y_true, y_pred, valid, **self._options())


@register
class MultiScale(FlowLoss):
    """`multi_scale`, called as `loss(true, predictions, valid=None)`."""

    def __init__(
        self,
        weights: abc.Sequence[float] = _LEVEL_WEIGHTS,
        *,
        unit: float = 20.0,
        name: str | None = None,
    ) -> None:
        super().__init__(name, weights=tuple(weights), unit=unit)

    def call(self, y_true: TensorLike, y_pred: TensorLike, valid: TensorLike = None) -> tf.Tensor:
        return multi_scale(y_true, y_pred, valid, **self._options())
