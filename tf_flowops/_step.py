"""The passes of one training step, for `fit` and for `training.train` alike."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_flowops import _contract, losses
from tf_flowops._core.fields import known_flow, pixel_weights


class Verdict(NamedTuple):
    """A batch, what the model made of it, and this replica's part of the loss."""

    inputs: Any
    labels: Any
    outputs: Any
    weights: Any
    loss: tf.Tensor

    def for_metrics(self) -> tuple[Any, Any, Any, Any]:
        """The arguments of Keras's `compute_metrics`. A true flow meets the final flow alone."""
        outputs = losses.final_for(self.labels, self.outputs)
        return self.inputs, self.labels, outputs, self.weights


def learn(
    model: keras.Model, loss: Any, batch: Any, share: Any, scale: Any, sources: Any = None
) -> tuple[list[Any], Verdict]:
    """The gradients of the loss times `scale`, for `sources` or else the trainable weights."""
    with tf.GradientTape(watch_accessed_variables=sources is None) as tape:
        tape.watch(sources or [])
        verdict = judge(model, loss, batch, True, share)
        scaled = verdict.loss * scale
    return tape.gradient(scaled, sources or model.trainable_weights), verdict


def judge(model: keras.Model, loss: Any, batch: Any, training: bool, share: Any = 1.0) -> Verdict:
    """Runs the model as `loss` needs, and lets its `compute_loss` add what it has to add."""
    inputs, labels, weights = unpack(batch)
    run = functools.partial(_run, model, loss, inputs, labels)
    outputs, predictions = _OneCall(model, run).result(training)
    value = losses.total(
        model, loss, (inputs, labels, outputs, weights), training, predictions, share
    )
    return Verdict(inputs, labels, outputs, weights, tf.reshape(tf.cast(value, tf.float32), []))


def unpack(batch: Any) -> tuple[Any, Any, Any]:
    """The inputs, labels and weights. A true flow's unknown pixels hold 0, and weigh nothing."""
    inputs, labels, weights = keras.utils.unpack_x_y_sample_weight(batch)
    if _contract.is_flow(labels):
        labels, known = known_flow(labels, weights, "true", volumes=True)
        weights = pixel_weights(known, weights)
    return list(inputs) if isinstance(inputs, tuple) else inputs, labels, weights


def label_share(loss: Any, batch: Any) -> Any:
    """The factor on this replica's loss that makes every labelled pixel weigh the same.

    With it comes 0 if no replica has a label, so that there is no loss to report, and otherwise 1.
    """
    _, labels, weights = unpack(batch)
    # A loss that reads the frames may have something to teach where there is no label.
    by_pixel = isinstance(loss, losses.FlowLoss) and loss.needs_labels and not loss.reads_frames
    if not (by_pixel and _contract.is_flow(labels)):
        return tf.constant(1.0), tf.constant(1.0)
    own = on_average = tf.reduce_sum(tf.cast(weights, tf.float32))
    if replicas() > 1:
        on_average = tf.distribute.get_replica_context().all_reduce("MEAN", own)
    return tf.math.divide_no_nan(own, on_average), tf.sign(on_average)


def replicas() -> int:
    """Those that the running code can see, by which losses divide."""
    return tf.distribute.get_strategy().num_replicas_in_sync


def for_clipping(gradients: list[tf.Tensor], optimizer: keras.Optimizer) -> list[tf.Tensor]:
    """Keras clips each replica's gradients and then sums. So the first replica gets the sum."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if replicas() == 1 or not (inner.global_clipnorm or inner.clipnorm or inner.clipvalue):
        return gradients
    replica = tf.distribute.get_replica_context()
    is_first = tf.equal(replica.replica_id_in_sync_group, 0)
    return [
        total * tf.cast(is_first, total.dtype) for total in replica.all_reduce("SUM", gradients)
    ]


def _run(model: keras.Model, loss: Any, inputs: Any, labels: Any, training: bool) -> Any:
    """What calling the model gives, and the predictions that the loss reads."""
    parts = [each for each in keras.tree.flatten(loss) if isinstance(each, losses.FlowLoss)]
    adapter = _contract.Adapter(model, uncertainty=_reads_uncertainty(model, parts))
    if isinstance(loss, losses.FlowLoss) and not loss.needs_labels:
        both_ways = [tf.concat(order, 0) for order in (inputs, inputs[::-1])]
        flows = losses.as_predictions(_listed(adapter, both_ways, training))
        forward, backward = map(list, zip(*(tf.split(flow, 2) for flow in flows), strict=True))
        return _as_called(adapter, forward, inputs), (forward, backward)
    reads_all = any(not isinstance(part, losses.EndPoint) for part in parts)
    if reads_all or isinstance(labels, Mapping | list | tuple):
        predictions = _listed(adapter, inputs, training)
        return _as_called(adapter, predictions, inputs), predictions
    outputs = model(inputs, training=training)
    return outputs, outputs


def _reads_uncertainty(model: keras.Model, parts: list[losses.FlowLoss]) -> bool:
    reader = next((part for part in parts if part.reads_uncertainty), None)
    if reader and not _contract.offers(model).mixtures:
        raise ValueError(
            f"{type(reader).__name__} reads the uncertainty, but {type(model).__name__} has none: "
            "it needs a method `predictions` that takes the argument `uncertainty`"
        )
    return reader is not None


def _listed(adapter: _contract.Adapter, inputs: Any, training: bool) -> Any:
    if not adapter.offers.predictions:
        return adapter.model(inputs, training=training)
    predictions = adapter.predictions(inputs, training=training)
    is_whole = len(predictions) == 1 and not isinstance(predictions[0], losses.Prediction)
    return predictions[0] if is_whole else predictions  # a dict, or flows that may be stacked


def _as_called(adapter: _contract.Adapter, predictions: Any, inputs: Any) -> Any:
    if not adapter.offers.predictions or isinstance(predictions, Mapping):
        return predictions
    return _contract.final(predictions, _contract.sides(inputs)).flow


class _OneCall(keras.Layer):
    """Makes Keras take all that `run` does with the model for one call.

    Otherwise every call of a layer from `predictions` would forget that layer's earlier `add_loss`.
    """

    def __init__(self, model: keras.Model, run: Callable[[bool], Any]) -> None:
        super().__init__(name="step")
        self.model, self.built = model, True
        object.__setattr__(self, "_run", run)
        object.__setattr__(self, "_outcome", [])  # which Keras must not track

    def call(self, nothing: None, training: bool = False) -> None:
        # Keras would reword an error, and look for masks in the results.
        try:
            self._outcome.append(self._run(training))
        except Exception as error:
            self._outcome.append(error)

    def result(self, training: bool) -> Any:
        self(None, training=training)
        if isinstance(outcome := self._outcome.pop(), Exception):
            raise outcome
        return outcome
