"""Lets any Keras model be compiled with a loss that sees all its outputs.

Keras gives each output labels and a loss of its own. So a model that gets such a loss also gets
these two functions in place of its methods. They call those methods, and no class changes.
"""

import functools
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.keras_internals import measure_last_output_only
from tf_flowops.losses._base import FlowLoss
from tf_flowops.losses._judging import final_for, total


def adapt(model: keras.Model) -> None:
    for method in (compute_loss, compute_metrics):
        vars(model)[method.__name__] = functools.partial(method, model)


def compute_loss(
    model: keras.Model,
    x: Any = None,
    y: Any = None,
    y_pred: Any = None,
    sample_weight: Any = None,
    training: bool = True,
) -> tf.Tensor:
    loss, arguments = model.loss, (x, y, y_pred, sample_weight)
    if not isinstance(loss, FlowLoss) or (loss.needs_labels and keras.tree.is_nested(y)):
        return total(model, None, arguments, training, y_pred)
    both_ways = None if loss.needs_labels else (y_pred, model(x[::-1], training=training))
    return total(model, loss, arguments, training, both_ways or y_pred)


def compute_metrics(
    model: keras.Model, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
) -> dict[str, tf.Tensor]:
    if isinstance(model.loss, FlowLoss):
        if y is None:
            return {each.name: each.result() for each in model.metrics if each.name == "loss"}
        if keras.tree.is_nested(y_pred) and not keras.tree.is_nested(y):
            measure_last_output_only(model)
            y_pred = final_for(y, y_pred)
    return type(model).compute_metrics(model, x, y, y_pred, sample_weight)
