"""A loss that teaches a network its flow, and how far off that flow is likely to be."""

import itertools
from collections import abc
from typing import NamedTuple

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow, as_xy, known_flow, masked_mean, pixel_weights, size_of
from tf_flowops._core.registry import register
from tf_flowops.losses._base import FlowLoss, at_level
from tf_flowops.losses._prediction import NARROW_SCALE, Prediction, components

_ERROR_WEIGHT, _LIKELIHOOD_WEIGHT, _FINAL_WEIGHT = 0.8, 0.5, 2.0
_PIXELS = (-2, -1)
_FINE_ERROR = 0.2


class _Term(NamedTuple):
    flow: tf.Tensor
    numbers: tf.Tensor | None
    weight: float


def mixture(
    true: TensorLike,
    predictions: abc.Sequence[Prediction],
    valid: TensorLike | None = None,
    *,
    gamma: float = 0.85,
) -> tf.Tensor:
    """The error of each `Prediction`, plus its negative log-likelihood where it has a mixture.

    Each is compared with the block-averaged truth, in the frames' pixels. The last weighs 2, and
    the others `gamma` for each step before it. A pair whose mean of |dx| + |dy| is e adds
    2·sqrt(1 + e) − 2, so that a few hopeless pairs do not drown a batch. The mixture of two
    Laplace components is SEA-RAFT's (Wang et al., 2024). The likelihood of a mixture of three
    numbers teaches only those, and its flow learns from each pixel's log(1 + e / 0.2) instead.
    """
    if not (predictions and all(isinstance(each, Prediction) for each in predictions)):
        raise TypeError(
            "predictions must be a list of losses.Prediction, as "
            "model.predictions(inputs, uncertainty=True) returns"
        )
    true, known = known_flow(true, valid, "true")
    known = pixel_weights(known, valid)
    weights = [gamma**left if left else _FINAL_WEIGHT for left in range(len(predictions))]
    terms = [
        _Term(as_flow(flow, "predictions"), numbers, weight)
        for (flow, numbers), weight in zip(reversed(predictions), weights, strict=True)
    ]
    total = 0.0
    for _, level in itertools.groupby(terms, _shape):
        at_this_level = list(level)
        truth = at_level(true, known, at_this_level[0].flow)
        pixel_size = as_xy(size_of(true)) / as_xy(size_of(at_this_level[0].flow))
        for _, alike in itertools.groupby(at_this_level, _count_of_numbers):
            total += _stacked_loss(list(alike), *truth, pixel_size)
    return total


def _shape(term: _Term) -> object:
    """Equal for flows that are known to have one shape."""
    return term.flow.shape if term.flow.shape.is_fully_defined() else object()


def _count_of_numbers(term: _Term) -> int:
    return 0 if term.numbers is None else term.numbers.shape[-1]


def _stacked_loss(
    terms: list[_Term], true: tf.Tensor, known: tf.Tensor, pixel_size: tf.Tensor
) -> tf.Tensor:
    """Takes like terms in one go, which keeps a training step quick to trace and to compile."""
    flows, numbers, weights = zip(*terms, strict=True)
    error = tf.reduce_sum(tf.abs(tf.stack(flows) - true) * pixel_size, -1)
    by_pair = _ERROR_WEIGHT * (2 * tf.sqrt(1 + masked_mean(error, known, _PIXELS)) - 2)
    if numbers[0] is not None:
        mixtures = tf.stack([tf.cast(each, tf.float32) for each in numbers])
        if mixtures.shape[-1] == 2:
            by_pixel = _LIKELIHOOD_WEIGHT * _surprise(error, mixtures)
        else:
            # So sharp a likelihood would let the easiest pixels drown all others.
            by_pixel = _LIKELIHOOD_WEIGHT * _surprise(tf.stop_gradient(error), mixtures)
            by_pixel += tf.math.log1p(error / _FINE_ERROR)
        by_pair += masked_mean(by_pixel, known, _PIXELS)
    pixels = tf.reduce_sum(tf.cast(known, tf.float32), _PIXELS)
    by_term = tf.reduce_sum(tf.reshape(pixels * by_pair, [len(terms), -1]), 1)
    return tf.math.divide_no_nan(tf.reduce_sum(by_term * weights), tf.reduce_sum(pixels))


def _surprise(error: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """The negative log-likelihood, less that of an exact prediction at `NARROW_SCALE`."""
    logit, *log_scales = components(numbers)
    narrow, wide = (
        tf.math.log_sigmoid(share) - error / NARROW_SCALE * tf.exp(-log_scale) - 2 * log_scale
        for share, log_scale in zip((logit, -logit), log_scales, strict=True)
    )
    return -(tf.maximum(narrow, wide) + tf.math.softplus(-tf.abs(narrow - wide)))


@register
class Mixture(FlowLoss):
    """`mixture`, called as `loss(true, predictions, valid=None)`."""

    reads_uncertainty = True

    def __init__(self, gamma: float = 0.85, *, name: str | None = None) -> None:
        super().__init__(name, gamma=gamma)

    def call(self, y_true: TensorLike, y_pred: TensorLike, valid: TensorLike = None) -> tf.Tensor:
        return mixture(y_true, y_pred, valid, **self._options())
