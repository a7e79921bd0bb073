"""What all flow models share: how they are called, copied, saved and fitted."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flowops import _contract, _native, _step, losses, metrics
from tf_flowops._core.keras_internals import MaskedModel, all_layers, compiled_loss, mark_as_called
from tf_flowops._native import onednn
from tf_flowops._native.xla import suggest_tuning
from tf_flowops.losses import FlowLoss
from tf_flowops.models import _frozen_layers, _pruned_layers
from tf_flowops.models._blocks import blank_weights
from tf_flowops.models._twins import twins

FRAMES_SHAPE = [(None, None, None, 3)] * 2
FRAMES_SIGNATURE = [tf.TensorSpec(FRAMES_SHAPE[0], name=name) for name in ("first", "second")]
_SAVED_LAYERS = ("pruned_layers", "frozen_layers")
_TRIAL_EXTENT = 256  # of the frames on which layers are built, where any size would do


class FlowModel(MaskedModel):
    """Maps RGB frames `[first, second]`, [N, H, W, 3] in [0, 1], to float32 flow [N, H, W, 2].

    A subclass writes `predictions`. It makes its layers in its constructor or in `build`, and they
    may make their weights on their first call. What else it offers, it declares like this, and
    estimating, training and exporting all use it:

    | it offers | by |
    |---|---|
    | an uncertainty | a `predictions` that takes `uncertainty` |
    | features that a clip's pairs share | `encode(frames)` and `match(first, second, size)` |
    | half precision | `safe_in_half = True` |

    `encode` returns a list of tensors whose first axis is the batch. `match` takes two such lists
    and the frames' (height, width), and returns what the call or `predictions` does. They count
    only in the class that also writes `predictions`.

    Args:
        reference_ops: use `tf_flowops.reference` in place of the native ops. It is slower, and
            RAFT then holds the all-pairs volume.

    Attributes:
        default_loss: makes the loss that `compile` and `training.train` use unless given another.
        default_recipe: the network's own `optimizer`, `learning_rate`, `weight_decay` and `size`,
            for a `training.Recipe` that leaves them out.
        safe_in_half: whether `clone(dtype="mixed_float16")` is as accurate, so that an `Estimator`
            may use it.
    """

    default_loss: ClassVar[Any] = losses.Sequence
    default_recipe: ClassVar[Mapping[str, Any]] = {}
    safe_in_half: bool = False

    def __new__(cls, *args: Any, **kwargs: Any) -> "FlowModel":
        model = super().__new__(cls, *args, **kwargs)
        # Keras saves a constructor's arguments by itself only where no base has a `get_config`.
        arguments = {}
        if cls.get_config is FlowModel.get_config:
            names = list(inspect.signature(cls.__init__).parameters)[1:]
            arguments = dict(zip(names, args, strict=False)) | kwargs
        object.__setattr__(model, "_arguments", arguments)
        return model

    def __init__(self, *, reference_ops: bool = False, **kwargs: Any) -> None:
        self._take_saved_layers(kwargs)  # here too, for a subclass with a `from_config` of its own
        super().__init__(**{**kwargs, "autocast": False})
        self.reference_ops = reference_ops
        self.supports_jit = reference_ops or _native.supports_jit()
        if reference_ops:
            for method in ("call", "predictions"):
                setattr(self, method, twins()(getattr(self, method)))

    def predictions(self, inputs: Any, training: bool = False, **options: Any) -> list[Any]:
        """The flow of every level or iteration for `[first, second]`, ending with the final one.

        Each spans the whole frame, and is measured in its own pixels. A model that knows its
        uncertainty takes `uncertainty=True`, and then returns a list of `losses.Prediction`. One
        with further outputs returns a dict that has the list under "flow", as its call then does.
        """
        raise NotImplementedError(f"{type(self).__name__} must define predictions")

    def call(self, inputs: Any, training: bool = False, **options: Any) -> Any:
        predictions = self.predictions(inputs, training=training, **options)
        if isinstance(predictions, Mapping):
            return predictions
        flow, uncertainty = _contract.final(predictions, _contract.sides(inputs))
        return (flow, uncertainty) if options.get("uncertainty") else flow

    def clone(self, **changes: Any) -> "FlowModel":
        """An uncompiled copy with the same weights, and with `changes` to its arguments.

        For example, `model.clone(dtype="mixed_bfloat16")` or `model.clone(reference_ops=True)`.
        """
        config = self.get_config() | changes
        if "trainable" in changes:
            del config["frozen_layers"]
        with blank_weights():
            copy = self.from_config(config)
        if not copy.built and (shapes := self.get_build_config()):
            copy.build_from_config(shapes)
        copy.set_weights(self.get_weights())
        if "trainable" in changes:
            copy.trainable = changes["trainable"]
        else:
            for theirs, ours in zip(copy.weights, self.weights, strict=True):
                theirs.trainable = ours.trainable
        return copy

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "FlowModel":
        arguments = {name: value for name, value in config.items() if name not in _SAVED_LAYERS}
        if cls.get_config is FlowModel.get_config:
            arguments = keras.saving.deserialize_keras_object(arguments, custom_objects)
        model = cls(**arguments)
        model._take_saved_layers(dict(config))
        if model.built:
            model._finish_building(FRAMES_SHAPE)
        return model

    def _take_saved_layers(self, config: dict[str, Any]) -> None:
        """Keeps them until the layers are built."""
        object.__setattr__(self, "_saved_layers", [config.pop(key, None) for key in _SAVED_LAYERS])

    def get_config(self) -> dict[str, Any]:
        common = {
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "reference_ops": self.reference_ops,
        }
        taken = inspect.signature(type(self).__init__).parameters
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in taken.values()):
            common = {name: value for name, value in common.items() if name in taken}
        own = {name: value for name, value in self._arguments.items() if name not in common}
        pruned = _pruned_layers.describe(self)
        return {
            **keras.saving.serialize_keras_object(own),
            **common,
            "frozen_layers": _frozen_layers.describe(self),
            **({"pruned_layers": pruned} if pruned else {}),
        }

    def get_build_config(self) -> dict[str, Any] | None:
        # Keras has none for a model of which only `predictions` has been called.
        return super().get_build_config() or (
            {"input_shape": FRAMES_SHAPE} if self.weights else None
        )

    def build_from_config(self, config: dict[str, Any]) -> None:
        (shape,) = config.get("shapes_dict", config).values()
        self.build(shape)
        self._finish_building(shape)

    def build(self, input_shape: Any) -> None:
        """Makes the layers' weights by calling `predictions`."""
        self._make_weights(input_shape)

    def _make_weights(self, input_shape: Any) -> None:
        def is_built() -> bool:
            return all(layer.built for layer in all_layers(self)[1:])

        def trial(inputs: Any, training: bool = True) -> None:
            options = {"uncertainty": True} if _contract.offers(self).mixtures else {}
            self.predictions(inputs, training=training, **options)

        def zeros(shape: Any) -> tf.Tensor:
            extent = _TRIAL_EXTENT if len(shape) < 5 else _TRIAL_EXTENT // 8
            return tf.zeros([1, *(side or extent for side in shape[1:-1]), shape[-1] or 3])

        with tf.init_scope():
            if not is_built():
                trial(keras.tree.map_shape_structure(zeros, input_shape), training=False)
            # Layers that only training uses are traced, since a run would move batch norms.
            if not is_built():
                inputs = keras.tree.map_shape_structure(zeros, input_shape)
                tf.function(trial, autograph=False).get_concrete_function(inputs)

    def _finish_building(self, input_shape: Any) -> None:
        """A subclass's own `build` may leave layers without weights, which would then not load."""
        self._make_weights(input_shape)
        pruned, frozen = self._saved_layers
        self._take_saved_layers({})
        _pruned_layers.restore(self, pruned or {})
        if frozen is not None:
            _frozen_layers.restore(self, frozen)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        shapes = keras.tree.map_shape_structure(tf.TensorShape, input_shape)
        *sides, _ = keras.tree.flatten(shapes)[0]
        return (*sides, len(sides) - 1)

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        flow = keras.KerasTensor(
            self.compute_output_shape(keras.tree.flatten(inputs)[0].shape), "float32"
        )
        return (flow, keras.KerasTensor(flow.shape[:-1])) if kwargs.get("uncertainty") else flow

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        """As Keras's, but the loss defaults to the paper's, and every metric gets the mask.

        `Sequence`, `MultiScale` and `Unsupervised` judge all predictions, and any other loss the
        final flow. Labelled data is scored by `EndPointError` unless `metrics` names others.
        """
        loss = type(self).default_loss() if loss is None else loss
        given = [kwargs.pop(name, None) for name in ("metrics", "weighted_metrics")]
        if all(group is None for group in given):
            given = [[metrics.EndPointError()]]
        super().compile(
            optimizer,
            None if isinstance(loss, FlowLoss) else loss,
            weighted_metrics=[metric for group in given for metric in group or ()] or None,
            **kwargs,
        )
        self.loss = loss

    def get_compile_config(self) -> dict[str, Any] | None:
        config = super().get_compile_config()
        return config and {**config, "loss": keras.saving.serialize_keras_object(self.loss)}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))
        if self.optimizer is not None:
            self.optimizer.build(self.trainable_weights)

    def make_train_function(self, force: bool = False) -> Any:
        if self.jit_compile:
            suggest_tuning()
        return super().make_train_function(force)

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        loss, (share, counts) = self._prepare(data)
        scale = self.optimizer.scale_loss(tf.constant(1.0))
        gradients, verdict = _step.learn(self, loss, data, share, scale)
        self.optimizer.apply(_step.for_clipping(gradients, self.optimizer), self.trainable_weights)
        return self._report(verdict, counts)

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        loss, (share, counts) = self._prepare(data)
        return self._report(_step.judge(self, loss, data, False, share), counts)

    def _prepare(self, data: Any) -> tuple[Any, Any]:
        """Builds the model. Returns its loss, and this replica's share of the labels."""
        if not self.built:
            inputs = _step.unpack(data)[0]
            with tf.init_scope():
                self.build(keras.tree.map_structure(lambda each: tuple(each.shape), inputs))
        loss = self.loss if isinstance(self.loss, FlowLoss) else compiled_loss(self)
        return loss, _step.label_share(loss, data)

    def _report(self, verdict: _step.Verdict, counts: tf.Tensor) -> dict[str, tf.Tensor]:
        examples = tf.cast(tf.shape(keras.tree.flatten(verdict.inputs)[0])[0], tf.float32)
        self._mean_loss().update_state(verdict.loss * _step.replicas(), examples * counts)
        return self.compute_metrics(*verdict.for_metrics())

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, tf.Tensor]:
        if y is None:
            return {each.name: each.result() for each in self.metrics if each.name == "loss"}
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def get_metrics_result(self) -> dict[str, Any]:
        # Keras builds compiled metrics on their first labels, and cannot read them before.
        if all(getattr(metric, "built", True) for metric in self.metrics):
            return super().get_metrics_result()
        return {"loss": self._mean_loss().result()}

    def _mean_loss(self) -> keras.Metric:
        return next(metric for metric in self.metrics if metric.name == "loss")


class BuiltModel(FlowModel):
    """A flow model whose constructor makes every weight, and ends with `build(FRAMES_SHAPE)`."""

    def build(self, input_shape: Any) -> None:
        mark_as_called(self)

    def _make_weights(self, input_shape: Any) -> None:
        """They are made."""

    def export(self, filepath: Any, *arguments: Any, **options: Any) -> None:
        """As Keras's. By default it takes frames of any size, named `first` and `second`."""
        if len(arguments) < 3 and options.get("input_signature") is None:
            options["input_signature"] = [FRAMES_SIGNATURE]
        with onednn.as_images():
            super().export(filepath, *arguments, **options)
