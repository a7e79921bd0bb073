"""Scores of predicted flow, as functions and as Keras metrics.

Flow is [..., H, W, 2], or for volumes [N, D, H, W, 3]. `valid` has one value for each pixel: a mask
that is not 0 at known pixels, or float weights. A true flow that is NaN, infinite or beyond 1e9 is
unknown too. With no known pixel a score is 0.
"""

from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, choice
from tf_flowops._core.fields import axes_of, labelled_difference, length, masked_mean, pixel_weights
from tf_flowops._core.keras_internals import improves
from tf_flowops._core.registry import register

__all__ = [
    "EndPointError",
    "InlierRate",
    "OutlierRate",
    "end_point_error",
    "inlier_rate",
    "outlier_rate",
]

_RELATIVE_LIMIT = 0.05


def end_point_error(
    true: TensorLike, predicted: TensorLike, valid: TensorLike | None = None
) -> tf.Tensor:
    """The distance in pixels between the two vectors, as a mean over the valid pixels."""
    difference, _, known = labelled_difference(true, predicted, valid, volumes=True)
    return masked_mean(length(difference), pixel_weights(known, valid))


def outlier_rate(
    true: TensorLike,
    predicted: TensorLike,
    valid: TensorLike | None = None,
    *,
    relative: float = _RELATIVE_LIMIT,
) -> tf.Tensor:
    """KITTI's Fl, in [0, 1]: the share of errors above both 3 px and 5% of the true length.

    `relative` is that 5%. KITTI 2012's rule has 0.
    """
    difference, true, known = labelled_difference(true, predicted, valid, volumes=True)
    return masked_mean(_is_outlier(length(difference), true, relative), pixel_weights(known, valid))


def inlier_rate(
    true: TensorLike,
    predicted: TensorLike,
    valid: TensorLike | None = None,
    *,
    threshold: float = 1.0,
) -> tf.Tensor:
    """The share of errors below `threshold` pixels, in [0, 1]: RAFT's 1px, 3px and 5px."""
    difference, _, known = labelled_difference(true, predicted, valid, volumes=True)
    return masked_mean(length(difference) < threshold, pixel_weights(known, valid))


def _is_outlier(error: tf.Tensor, true: tf.Tensor, relative: float) -> tf.Tensor:
    # Negated, so that a NaN prediction is an outlier.
    return ~(error <= tf.maximum(3.0, relative * length(true)))


class _FlowMetric(keras.metrics.Metric):
    """A running mean of a score per pixel. `sample_weight` is `valid`."""

    def __init__(self, name: str, average: str, dtype: str | None = None) -> None:
        super().__init__(name=name, dtype=dtype or "float32")
        self.average = choice("average", average, ("pixel", "image"))
        self.total = self.add_variable(shape=(), initializer="zeros", name="total")
        self.count = self.add_variable(shape=(), initializer="zeros", name="count")

    def _score(self, error: tf.Tensor, true: tf.Tensor) -> tf.Tensor:
        raise NotImplementedError

    def update_state(
        self, y_true: TensorLike, y_pred: TensorLike, sample_weight: TensorLike | None = None
    ) -> None:
        difference, true, known = labelled_difference(y_true, y_pred, sample_weight, volumes=True)
        known = pixel_weights(known, sample_weight)
        pixels = list(range(-axes_of(true), 0))
        means = masked_mean(self._score(length(difference), true), known, pixels)
        weights = tf.reduce_sum(tf.cast(known, tf.float32), pixels)
        if self.average == "image":
            weights = tf.sign(weights)
        self.total.assign_add(tf.cast(tf.reduce_sum(means * weights), self.dtype))
        self.count.assign_add(tf.cast(tf.reduce_sum(weights), self.dtype))

    def result(self) -> tf.Tensor:
        return keras.ops.divide_no_nan(self.total, self.count)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "average": self.average}


@register
@improves("down")
class EndPointError(_FlowMetric):
    """`end_point_error` over all updates, averaged by `"pixel"` or by `"image"`."""

    def __init__(self, *, average: str = "pixel", name: str = "epe", **kwargs: Any) -> None:
        super().__init__(name, average, **kwargs)

    def _score(self, error: tf.Tensor, true: tf.Tensor) -> tf.Tensor:
        return error


@register
@improves("down")
class OutlierRate(_FlowMetric):
    """`outlier_rate` over all updates, averaged by `"pixel"` or by `"image"`."""

    def __init__(self, *, average: str = "pixel", name: str = "outliers", **kwargs: Any) -> None:
        super().__init__(name, average, **kwargs)

    def _score(self, error: tf.Tensor, true: tf.Tensor) -> tf.Tensor:
        return _is_outlier(error, true, _RELATIVE_LIMIT)


@register
@improves("up")
class InlierRate(_FlowMetric):
    """`inlier_rate` over all updates, averaged by `"pixel"` or by `"image"`."""

    def __init__(
        self,
        threshold: float = 1.0,
        *,
        average: str = "pixel",
        name: str | None = None,
        **kwargs: Any,
    ) -> None:
        if not threshold > 0:
            raise ValueError(f"threshold must be positive, got {threshold}")
        super().__init__(name or f"within_{threshold:g}px".replace(".", "_"), average, **kwargs)
        self.threshold = threshold

    def _score(self, error: tf.Tensor, true: tf.Tensor) -> tf.Tensor:
        return error < self.threshold

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "threshold": self.threshold}
