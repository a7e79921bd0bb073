"""Lets a plain Keras model be compiled with a loss that sees all its outputs.

Keras gives each output labels and a loss of its own, and asks a loss nothing before it does. So
these two functions go around the methods of `keras.Model`, and step in only for such a loss.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.keras_internals import extend_every_model, measure_last_output_only
from tf_flowops.losses._base import FlowLoss, as_predictions, final_flow, penalties, require_labels


def _shares_labels(y: Any, y_pred: Any) -> bool:
    return isinstance(y_pred, list | tuple) and not keras.tree.is_nested(y)


@extend_every_model
def compute_loss(
    usual: Callable[..., Any],
    model: keras.Model,
    x: Any = None,
    y: Any = None,
    y_pred: Any = None,
    sample_weight: Any = None,
    training: bool = True,
) -> tf.Tensor:
    loss: Any = getattr(model, "loss", None)
    is_ours = isinstance(loss, FlowLoss)
    if is_ours and not loss.needs_labels:
        return loss(x, (y_pred, model(x[::-1], training=training))) + penalties(model)
    if is_ours:
        require_labels(y)
    if is_ours and _shares_labels(y, y_pred):
        return loss(y, as_predictions(y_pred), sample_weight) + penalties(model)
    return usual(model, x, y, y_pred, sample_weight, training)


@extend_every_model
def compute_metrics(
    usual: Callable[..., Any],
    model: keras.Model,
    x: Any,
    y: Any,
    y_pred: Any,
    sample_weight: Any = None,
) -> dict[str, tf.Tensor]:
    if isinstance(getattr(model, "loss", None), FlowLoss):
        if y is None:
            return {each.name: each.result() for each in model.metrics if each.name == "loss"}
        if _shares_labels(y, y_pred):
            measure_last_output_only(model)
            y_pred = final_flow(y_pred, y)
    return usual(model, x, y, y_pred, sample_weight)
