"""All that this package needs from Keras and its public API does not offer."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layer and all its parts, parents first."""
    return layer._flatten_layers()


def own_attributes(layer: keras.Layer) -> dict[str, Any]:
    """Those that its call may read, without what Keras notes of calls, fits and saves."""
    notes = _notes()
    return {n: v for n, v in vars(layer).items() if n not in notes and not n.startswith("_self_")}


@functools.cache
def _notes() -> set[str]:
    read = {"_layers", "_dtype_policy", "_trainable", "autocast", "_seed_generators"}
    read |= {"_trainable_variables", "_non_trainable_variables"}
    later = {
        "stop_training",
        "stop_evaluating",
        "stop_predicting",
        "_compile_config",
        "_input_spec",
    }
    later |= {
        "history",
        "optimizer",
        "_eval_epoch_iterator",
        "_tracked",
        "_compiled_trainable_state",
    }
    return vars(keras.Model(name="bare")).keys() - read | later


def exchange_part(owner: keras.Layer, old: keras.Layer, new: keras.Layer) -> None:
    """Makes a built layer count `new` among its parts, in the place of `old`."""
    owner._tracker.replace_tracked_value("layers", old, new)


def mark_as_called(model: keras.Model) -> None:
    """Lets `export` go ahead without a first call."""
    model._called = True


def add_to_archive(archive: keras.export.ExportArchive, name: str, function: Any) -> None:
    """As an endpoint, but with no signature of its own."""
    setattr(archive._tf_trackable, name, function)


def momentum_of(optimizer: keras.optimizers.Adam, variable: Any) -> keras.Variable:
    return optimizer._momentums[optimizer._get_variable_index(variable)]


def improves(direction: str) -> Callable[[Any], Any]:
    """Tells callbacks such as `EarlyStopping` whether a metric class should go "up" or "down"."""

    def mark(metric_class: Any) -> Any:
        metric_class._direction = direction
        return metric_class

    return mark


def measure_last_output_only(model: keras.Model) -> None:
    """Keras 3.12 deals the metrics out among all of a model's outputs, even when shown just one."""
    compiled = model._compile_metrics
    if compiled is not None and not compiled.built and compiled.output_names:
        compiled.output_names = compiled.output_names[-1:]


def is_called_by_tf_keras(inputs: Any) -> bool:
    """Whether Keras 2 is running one of its layers, or has made one of these symbolic inputs."""
    engine = sys.modules.get("tf_keras.src.engine")
    if engine is None:
        return False
    return engine.base_layer_utils.call_context().in_call or any(
        isinstance(tensor, engine.keras_tensor.KerasTensor) for tensor in tf.nest.flatten(inputs)
    )


def extend_every_model(extension: Callable[..., Any]) -> None:
    """Puts `extension(usual, model, ...)` around the method of `keras.Model` that has its name."""
    usual = getattr(keras.Model, extension.__name__)

    @functools.wraps(usual)
    def method(*arguments: Any, **options: Any) -> Any:
        return extension(usual, *arguments, **options)

    setattr(keras.Model, extension.__name__, method)


class MaskedModel(keras.Model):
    """A model of frames, flow and a mask, which `fit` can build under a strategy."""

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # To learn the shapes, Keras would average the replicas' batches, which fails on a mask.
        if self._distribute_strategy is not None:
            frames, flow = tf.zeros([1, 1, 1, 3]), tf.zeros([1, 1, 1, 2])
            super()._maybe_symbolic_build(data_batch=((frames, frames), flow, flow[..., 0]))
