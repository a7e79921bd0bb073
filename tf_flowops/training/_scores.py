"""The means that a run reports: the loss, the end-point error, and the user's own metrics."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import _contract, _step, losses, metrics
from tf_flowops._core.keras_internals import compiled_metrics, measure_last_output_only
from tf_flowops.training._network import Network, overrides


class Scores:
    """The user's are the recipe's, the compiled ones, and those that the model itself updates."""

    def __init__(self, network: Network, given: Sequence[Any]) -> None:
        self._network = network
        self._loss, self._error = keras.metrics.Mean(name="loss"), metrics.EndPointError()
        self._given = [_as_metric(each) for each in given]
        self._returned: dict[str, keras.Metric] = {}
        self._compiled = compiled_metrics(network.model)
        self._asks_model = overrides(network.model, "compute_metrics")

    @property
    def extras(self) -> list[keras.Metric]:
        """Compiled ones are built by their first labels."""
        found = [*self._given, *self._returned.values(), *self._network.live.metrics]
        found += [] if self._compiled is None else [self._compiled]
        usable = (each for each in found if getattr(each, "built", True) and each.name != "loss")
        return list({id(each): each for each in usable}.values())

    @property
    def variables(self) -> list[keras.Variable]:
        every = (self._loss, self._error, *self.extras)
        return list({id(each): each for metric in every for each in metric.variables}.values())

    def add(self, verdict: _step.Verdict, counts: Any) -> None:
        self._loss.update_state(verdict.loss * _step.replicas(), counts)
        true, valid = labelled_flow(verdict.labels, verdict.weights)
        if true is not None and _contract.has_flow(verdict.outputs):
            self._error.update_state(true, losses.final_for(true, verdict.outputs), valid)
        self.add_extras(verdict)

    def add_extras(self, verdict: _step.Verdict) -> None:
        if not (self._given or self._compiled or self._asks_model):
            return
        inputs, *compared = verdict.for_metrics()
        if keras.tree.is_nested(verdict.outputs) and not keras.tree.is_nested(compared[1]):
            measure_last_output_only(self._network.model)
        if self._asks_model:
            self._keep(self._network.live.compute_metrics(inputs, *compared))
        elif self._compiled and verdict.labels is not None:
            self._compiled.update_state(*compared)
        true, valid = labelled_flow(verdict.labels, verdict.weights)
        if true is not None and _contract.has_flow(verdict.outputs):
            compared = [true, losses.final_for(true, verdict.outputs), valid]
        for metric in self._given if verdict.labels is not None else ():
            metric.update_state(*compared)

    def means(self) -> dict[str, float]:
        """Since `reset`. This waits for the device."""
        means = {"loss": float(self._loss.result())}
        means |= {"epe": float(self._error.result())} if self._error.count.numpy() else {}
        return means | self.extra_means()

    def extra_means(self) -> dict[str, float]:
        means: dict[str, float] = {}
        for metric in self.extras:
            result = metric.result()
            named = result if isinstance(result, dict) else {metric.name: result}
            for name, value in named.items():
                numbers = np.ravel(value).tolist()
                names = [f"{name}_{index}" for index in range(len(numbers))]
                means |= dict(zip(names if np.ndim(value) else [name], numbers, strict=True))
        return {name: value for name, value in means.items() if name not in ("loss", "epe")}

    def reset(self) -> None:
        for metric in (self._loss, self._error, *self.extras):
            metric.reset_state()

    def _keep(self, results: dict[str, tf.Tensor]) -> None:
        """Averages what `compute_metrics` returns beside the results of metrics."""
        for name in results.keys() - self._network.live.get_metrics_result().keys() - {"loss"}:
            if name not in self._returned:
                with tf.init_scope():
                    self._returned[name] = keras.metrics.Mean(name=name)
            self._returned[name].update_state(results[name])


def labelled_flow(labels: Any, weights: Any) -> tuple[Any, Any]:
    """The true flow and its weights, which dicts have under "flow", or else two Nones."""
    true, valid = (
        each.get("flow") if isinstance(each, dict) else each for each in (labels, weights)
    )
    if not _contract.is_flow(true):
        return None, None
    return true, valid if len(getattr(valid, "shape", ())) >= 3 else None


def _as_metric(given: Any) -> keras.Metric:
    metric = keras.metrics.get(given)
    if isinstance(metric, keras.Metric):
        return metric
    return keras.metrics.MeanMetricWrapper(metric, name=metric.__name__.strip("<>"))
