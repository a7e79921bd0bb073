"""All that this package needs from Keras and its public API does not offer."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf

_CALLS_BELOW_SETATTR = 4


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


def compiled_loss(model: keras.Model) -> keras.Loss | None:
    """All the losses that `compile` was given, with their weights, as one."""
    return model._compile_loss


def compiled_metrics(model: keras.Model) -> keras.Metric | None:
    """All the metrics that `compile` was given, as one."""
    return model._compile_metrics


@contextlib.contextmanager
def replaced(owner: object, **attributes: Any) -> Iterator[None]:
    """Gives an object other attributes for a while, which Keras's tracking does not notice."""
    own = vars(owner)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            del own[name]
        own.update(before)


def compute_loss_with(
    model: keras.Model, loss: Callable[..., Any] | None, arguments: Sequence[Any], training: bool
) -> tf.Tensor:
    """Calls the `compute_loss` of the model's class, with `loss` as the compiled one if given."""

    def penalty(value: tf.Tensor) -> tf.Tensor:
        # Keras cannot add up penalties of several types.
        return type(model)._aggregate_additional_loss(model, tf.cast(value, tf.float32))

    changes: dict[str, Any] = {"_aggregate_additional_loss": penalty}
    if loss is not None:
        changes["_compile_loss"] = functools.partial(loss)
        vars(changes["_compile_loss"])["metrics"] = []
    options = {"training": training} if model._compute_loss_has_training_arg else {}
    with replaced(model, **changes):
        return type(model).compute_loss(model, *arguments, **options)


def fresh_optimizer(
    optimizer: keras.Optimizer, twins: Sequence[tuple[Any, Any]], **changes: Any
) -> keras.Optimizer:
    """An unbuilt copy. `twins` pairs each variable that it may know with one that the copy will."""
    rate = optimizer._learning_rate
    with replaced(optimizer, _learning_rate=None):  # not every schedule has a config
        config = optimizer.get_config()
    if "learning_rate" in config:
        config["learning_rate"] = float(rate.numpy()) if isinstance(rate, keras.Variable) else rate
    if unknown := [name for name in changes if name not in config]:
        raise ValueError(f"{type(optimizer).__name__} has no {unknown[0]} for a recipe to set")
    copy = type(optimizer).from_config(config | changes)
    spared = getattr(optimizer, "_exclude_from_weight_decay", ())
    names = getattr(optimizer, "_exclude_from_weight_decay_pattern", None)
    variables = [new for old, new in twins if optimizer._var_key(old) in spared]
    copy.exclude_from_weight_decay(variables, names and [names.pattern])
    return copy


def rate_variable(optimizer: keras.Optimizer) -> keras.Variable | None:
    """The learning rate, unless a schedule or a function gives it."""
    rate = optimizer._learning_rate
    return rate if isinstance(rate, keras.Variable) else None


def direction_of(metric: keras.Metric) -> str | None:
    """What `improves` has marked, as Keras marks its own."""
    return getattr(metric, "_direction", None)


class NoticesItsModel:
    """A loss whose `_given_to` is called when a model takes it, as `compile` makes it do.

    Keras offers a loss no such hook. But it tests the type of whatever is assigned to a model, and
    `isinstance` then reads `__class__`, a few calls below the model's `__setattr__`.
    """

    def _given_to(self, model: keras.Model) -> None:
        raise NotImplementedError

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        frame = inspect.currentframe()
        for _ in range(_CALLS_BELOW_SETATTR):
            frame = frame and frame.f_back
            if frame and frame.f_code.co_name == "__setattr__":
                model, name = map(frame.f_locals.get, ("self", "name"))
                if name == "loss" and isinstance(model, keras.Model):
                    self._given_to(model)
                    break
        return type(self)


class MaskedModel(keras.Model):
    """A model of frames, flow and a mask, which `fit` can build under a strategy."""

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # To learn the shapes, Keras would average the replicas' batches, which fails on a mask.
        if self._distribute_strategy is not None:
            frames, flow = tf.zeros([1, 1, 1, 3]), tf.zeros([1, 1, 1, 2])
            super()._maybe_symbolic_build(data_batch=((frames, frames), flow, flow[..., 0]))
