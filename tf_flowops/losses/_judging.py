"""Runs a model in the way that a loss needs, and applies the loss."""

from typing import Any

import keras
import tensorflow as tf

from tf_flowops._contract import Adapter, offers
from tf_flowops.losses._base import FlowLoss, as_predictions, final_flow, require_labels
from tf_flowops.losses._supervised import EndPoint


def judge(
    model: keras.Model, loss: Any, frames: Any, true: Any, weights: Any, training: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """The final flow, and this replica's part of the loss, without the layers' regularisers."""
    if not getattr(loss, "needs_labels", True):
        both_ways = [tf.concat(list(order), 0) for order in (frames, frames[::-1])]
        flows = as_predictions(_predictions(model, both_ways, training))
        forward, backward = zip(*(tf.split(flow, 2) for flow in flows), strict=True)
        return final_flow(forward, frames[0]), loss(frames, (forward, backward))
    require_labels(true)
    if isinstance(loss, EndPoint) or not isinstance(loss, FlowLoss):
        flow = final_flow(model(list(frames), training=training), frames[0])
        return flow, loss(true, flow, weights)
    if not loss.reads_uncertainty:
        flows = as_predictions(_predictions(model, frames, training))
        return final_flow(flows, frames[0]), loss(true, flows, weights)
    if not offers(model).mixtures:
        raise ValueError(
            f"{type(loss).__name__} reads the uncertainty, but {type(model).__name__} has none: "
            "it needs a method `predictions` that takes the argument `uncertainty`"
        )
    predictions = model.predictions(frames, training=training, uncertainty=True)
    return final_flow(predictions[-1].flow, frames[0]), loss(true, predictions, weights)


def _predictions(model: keras.Model, frames: Any, training: bool) -> Any:
    predictions = Adapter(model).predictions(frames, training=training)
    return predictions[0] if len(predictions) == 1 else predictions  # which may be stacked
