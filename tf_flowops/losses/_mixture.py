"""A loss that teaches a network its flow, and how far off that flow is likely to be."""

from collections import abc

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow, as_xy, known_flow, masked_mean, pixel_weights, size_of
from tf_flowops._core.registry import register
from tf_flowops.losses._base import FlowLoss, at_level
from tf_flowops.losses._prediction import NARROW_SCALE, Prediction, components

_ERROR_WEIGHT, _LIKELIHOOD_WEIGHT, _FINAL_WEIGHT = 0.8, 0.5, 2.0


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
    Laplace components is SEA-RAFT's (Wang et al., 2024).
    """
    if not (predictions and all(isinstance(each, Prediction) for each in predictions)):
        raise TypeError(
            "predictions must be a list of losses.Prediction, as "
            "model.predictions(inputs, uncertainty=True) returns"
        )
    true, known = known_flow(true, valid, "true")
    known = pixel_weights(known, valid)
    total, shape = 0.0, tf.TensorShape(None)
    for steps_left, (flow, numbers) in enumerate(reversed(predictions)):
        flow = as_flow(flow, "predictions")
        if not (shape.is_fully_defined() and flow.shape == shape):
            shape = flow.shape
            level_true, level_known = at_level(true, known, flow)
        pixel_size = as_xy(size_of(true)) / as_xy(size_of(flow))
        error = tf.reduce_sum(tf.abs(flow - level_true) * pixel_size, -1)
        loss = _ERROR_WEIGHT * _mean_of_softened_pairs(error, level_known)
        if numbers is not None:
            loss += _LIKELIHOOD_WEIGHT * masked_mean(_surprise(error, numbers), level_known)
        total += (gamma**steps_left if steps_left else _FINAL_WEIGHT) * loss
    return total


def _mean_of_softened_pairs(error: tf.Tensor, known: tf.Tensor) -> tf.Tensor:
    softened = 2 * tf.sqrt(1 + masked_mean(error, known, [-2, -1])) - 2
    pixels = tf.reduce_sum(tf.cast(known, tf.float32), [-2, -1])
    return tf.math.divide_no_nan(tf.reduce_sum(pixels * softened), tf.reduce_sum(pixels))


def _surprise(error: tf.Tensor, numbers: tf.Tensor) -> tf.Tensor:
    """The negative log-likelihood, less that of a sure and exact prediction."""
    logit, log_width = components(numbers)
    narrow = tf.math.log_sigmoid(logit) - error / NARROW_SCALE
    wide = tf.math.log_sigmoid(-logit) - error / NARROW_SCALE * tf.exp(-log_width) - 2 * log_width
    return -(tf.maximum(narrow, wide) + tf.math.softplus(-tf.abs(narrow - wide)))


@register
class Mixture(FlowLoss):
    """`mixture`, called as `loss(true, predictions, valid=None)`."""

    reads_uncertainty = True

    def __init__(self, gamma: float = 0.85, *, name: str | None = None) -> None:
        super().__init__(name, gamma=gamma)

    def call(self, y_true: TensorLike, y_pred: TensorLike, valid: TensorLike = None) -> tf.Tensor:
        return mixture(y_true, y_pred, valid, **self._options())
