"""Any Keras model, as a run trains, scores and saves it."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_flowops import _step, models
from tf_flowops._core.keras_internals import all_layers, replaced
from tf_flowops.training._precision import policy
from tf_flowops.training._recipe import Recipe

_CONVOLUTIONS = (keras.layers.Conv2D, keras.layers.Conv2DTranspose, keras.layers.SeparableConv2D)
_FEWEST_FEATURES = 8  # a layer with fewer may write flow, which half precision would round


class Network:
    """`model` is the user's, and `live` holds the weights that change.

    Our networks are made anew in the run's precision. Not every other model can be, so it is
    `live` itself, and has the run's settings only while it is traced.
    """

    def __init__(self, model: keras.Model, recipe: Recipe, specs: Any, replicas: int) -> None:
        """`specs` are those of one replica's batch."""
        if recipe.iterations is not None and not hasattr(model, "iterations"):
            raise ValueError(f"{type(model).__name__} has no iterations")
        self.model, self._recipe, self._policy = model, recipe, policy(recipe.precision)
        if overrides(model, "train_step"):
            raise ValueError(
                f"{type(model).__name__} has its own train_step, which a run cannot use: move what "
                "it adds into compute_loss, compute_metrics or the optimizer, or train with fit"
            )
        if isinstance(model, models.BuiltModel):
            self.live = model.clone(dtype=self._policy)
        else:
            self.live = model
            if not all(layer.built for layer in all_layers(model)):
                with self.explaining(specs):
                    tf.function(self._first_call, autograph=False).get_concrete_function(specs[:1])
            self.saved()  # a model that cannot be saved should fail now, and not after hours
        self._layers = all_layers(self.live)
        self._norms = [
            layer
            for layer in self._layers
            if isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        ]
        self.synchronises = replicas > 1 and bool(self._norms) and not recipe.freeze_batch_norm
        self.supports_jit = all(layer.supports_jit for layer in self._layers)
        with self.learning():
            self.trainable = self.live.trainable_weights
            self.needs_loss_scale = any(each.compute_dtype == "float16" for each in self._layers)
        if not self.trainable:
            raise ValueError(f"{type(model).__name__} has no trainable weights")
        counted = set(map(id, self.live.weights))
        # The states of random layers, such as Dropout.
        self.seeds = [each for each in self.live.variables if id(each) not in counted]

    @contextlib.contextmanager
    def explaining(self, specs: Any, task: str = "train") -> Iterator[None]:
        """Says what the examples are, if the model or the loss does not take them."""
        try:
            yield
        except (ValueError, TypeError, LookupError, tf.errors.InvalidArgumentError) as error:
            shapes = tf.nest.map_structure(lambda spec: spec.shape.as_list(), specs)
            raise ValueError(
                f"{type(self.model).__name__} and its loss cannot {task} on batches of the shapes "
                f"{shapes}: {error}"
            ) from error

    def _first_call(self, batch: Any) -> None:
        self.model(_step.unpack(batch)[0], training=True)

    @contextlib.contextmanager
    def scoring(self) -> Iterator[None]:
        """In this, wide float32 convolutions compute in the run's precision, and return float32."""
        with contextlib.ExitStack() as changes:
            for layer in self._layers if self._policy != "float32" else ():
                is_wide = isinstance(layer, _CONVOLUTIONS) and layer.filters >= _FEWEST_FEATURES
                if is_wide and layer.dtype_policy.name == "float32":
                    changes.enter_context(_changed(layer, dtype_policy=self._policy))
                    changes.enter_context(_changed(layer, call=_widened(layer.call)))
            yield

    @contextlib.contextmanager
    def learning(self) -> Iterator[None]:
        """`scoring`, with the recipe's iterations and batch norm."""
        norm = {"trainable": False} if self._recipe.freeze_batch_norm else {}
        with self.scoring(), contextlib.ExitStack() as changes:
            if self._recipe.iterations is not None:
                changes.enter_context(_changed(self.live, iterations=self._recipe.iterations))
            for layer in self._norms:
                changes.enter_context(_changed(layer, synchronized=self.synchronises, **norm))
            yield

    def update_model(self) -> None:
        if self.live is not self.model:
            self.model.set_weights(self.live.get_weights())

    def saved(self) -> bytes:
        """The present weights as a `.keras` file, without an optimizer."""
        self.update_model()
        with _scratch_file() as path, _uncompiled(self.model):
            self.model.save(path)
            return path.read_bytes()

    @contextlib.contextmanager
    def with_weights_of(self, path: Path) -> Iterator[None]:
        own = self.live.get_weights()
        try:
            with _uncompiled(self.live):
                self.live.load_weights(path)
            yield
        finally:
            self.live.set_weights(own)


def overrides(model: keras.Model, method: str) -> bool:
    """Whether the user's class has its own version of one of Keras's methods."""
    usual = [getattr(base, method) for base in (keras.Model, models.FlowModel)]
    return getattr(type(model), method) not in usual


def load_saved(content: bytes) -> keras.Model:
    with _scratch_file() as path:
        path.write_bytes(content)
        return models.load(path)


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "last.keras")


def _uncompiled(model: keras.Model) -> contextlib.AbstractContextManager[None]:
    return replaced(model, compiled=False, optimizer=None)


@contextlib.contextmanager
def _changed(owner: object, **attributes: Any) -> Iterator[None]:
    before = {name: getattr(owner, name) for name in attributes}
    try:
        for name, value in attributes.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(owner, name, value)


def _widened(call: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    return lambda *inputs, **options: tf.cast(call(*inputs, **options), tf.float32)
