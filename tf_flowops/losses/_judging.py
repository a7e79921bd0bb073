"""Applies a loss of any kind to what a model gave, through the model's own `compute_loss`."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tf_flowops import _contract
from tf_flowops._core.keras_internals import compute_loss_with
from tf_flowops.losses._base import FlowLoss, as_predictions
from tf_flowops.losses._prediction import Prediction


def total(
    model: keras.Model,
    loss: Any,
    arguments: tuple[Any, Any, Any, Any],
    training: bool,
    predictions: Any,
    share: Any = 1.0,
) -> tf.Tensor:
    """This replica's part of `compute_loss(*arguments)`, in which `loss` is the compiled loss.

    `loss` reads `predictions` in place of the outputs, unless `compute_loss` hands it others. With
    None, the loss is the one that Keras has compiled.
    """
    inputs, _, outputs, _ = arguments

    def compiled(labels: Any, given: Any, weights: Any) -> tf.Tensor:
        read = predictions if given is outputs else _amended(predictions, outputs, given)
        return share * tf.cast(_applied(loss, inputs, labels, read, weights), tf.float32)

    return compute_loss_with(model, None if loss is None else compiled, arguments, training)


def final_for(labels: Any, outputs: Any) -> Any:
    """The final flow at the labels' size if both are flow, and otherwise the outputs."""
    if _contract.is_flow(labels) and _contract.has_flow(outputs):
        return _contract.final(outputs, _contract.sides(labels)).flow
    return outputs


def _amended(predictions: Any, outputs: Any, given: Any) -> Any:
    """Where the outputs were the last of a list of predictions, `given` takes that place."""
    if not (isinstance(predictions, list) and tf.is_tensor(outputs) and tf.is_tensor(given)):
        return given
    last = predictions[-1]
    return [*predictions[:-1], last._replace(flow=given) if isinstance(last, Prediction) else given]


def _applied(loss: Any, inputs: Any, labels: Any, predictions: Any, weights: Any) -> tf.Tensor:
    if isinstance(loss, Mapping | list | tuple):
        kind = Mapping if isinstance(loss, Mapping) else list | tuple
        parts = loss.items() if isinstance(loss, Mapping) else enumerate(loss)
        given = {"labels": labels, "outputs": predictions, "weights": weights}
        return sum(
            _applied(part, inputs, *(_entry(name, each, key, kind) for name, each in given.items()))
            for key, part in parts
        )
    if isinstance(loss, FlowLoss) and not loss.needs_labels:
        return loss(inputs, predictions)
    if labels is None and not getattr(loss, "reads_frames", False):
        raise ValueError(
            "the data has no flow: yield ((first, second), flow, valid), or compile with "
            "losses.Unsupervised()"
        )
    if not isinstance(loss, FlowLoss):
        return loss(labels, final_for(labels, predictions), weights)
    if not (loss.reads_uncertainty or keras.tree.is_nested(labels)):
        predictions = as_predictions(predictions)
    return loss(labels, predictions, weights, **({"frames": inputs} if loss.reads_frames else {}))


def _entry(name: str, values: Any, key: Any, kind: Any) -> Any:
    """What belongs to one of several losses. What is not shared out as they are, all get whole."""
    if not isinstance(values, kind):
        return values
    keys = list(values) if isinstance(values, Mapping) else list(range(len(values)))
    if key not in keys and name != "weights":
        raise ValueError(f"there is a loss for {key!r}, but the {name} have only {keys}")
    return values[key] if key in keys else None
