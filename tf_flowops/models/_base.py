"""What all flow models share: how they are called, copied, saved and fitted."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flowops import _native, losses, metrics
from tf_flowops._core.fields import known_flow, size_of
from tf_flowops.geometry import resize_flow
from tf_flowops.losses import FlowLoss
from tf_flowops.models import _pruned_layers, _replicas
from tf_flowops.models._framing import stack_frames
from tf_flowops.models._twins import twins

FRAMES_SHAPE = [(None, None, None, 3)] * 2
_TRIAL_EXTENT = 256  # of the frames on which layers are built, where any size would do


def final_flow(outputs: Any, frames: tf.Tensor) -> tf.Tensor:
    """A model's flow, or the last of its list of flows, as float32 at the size of `frames`."""
    flow = tf.cast(outputs[-1] if isinstance(outputs, list | tuple) else outputs, tf.float32)
    same_size = flow.shape[1:3].is_fully_defined() and flow.shape[1:3] == frames.shape[1:3]
    return flow if same_size else resize_flow(flow, size_of(frames))


class FlowModel(keras.Model):
    """Maps RGB frames `[first, second]`, [N, H, W, 3] in [0, 1], to float32 flow [N, H, W, 2].

    A subclass makes its layers in its constructor, and writes `predictions`.

    Args:
        reference_ops: use `tf_flowops.reference` in place of the native ops. It is slower, and
            RAFT then holds the all-pairs volume.

    Attributes:
        default_loss: makes the loss that `compile` and `training.train` use unless given another.
        default_recipe: the network's own `optimizer`, `learning_rate`, `weight_decay` and `size`,
            for a `training.Recipe` that leaves them out.
    """

    default_loss: ClassVar[Any] = losses.Sequence
    default_recipe: ClassVar[Mapping[str, Any]] = {}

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
        super().__init__(**{**kwargs, "autocast": False})
        self.reference_ops = reference_ops
        self.supports_jit = reference_ops or _native.supports_jit()
        if reference_ops:
            for method in ("call", "predictions"):
                setattr(self, method, twins()(getattr(self, method)))

    def predictions(self, inputs: Any, training: bool = False, **options: Any) -> list[Any]:
        """The flow of every level or iteration for `[first, second]`, ending with the final one.

        Each spans the whole frame, and is measured in its own pixels. A model that knows its
        uncertainty takes `uncertainty=True`, and then returns a list of `losses.Prediction`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define predictions")

    def call(self, inputs: Any, training: bool = False, **options: Any) -> tf.Tensor:
        return final_flow(self.predictions(inputs, training=training, **options), inputs[0])

    def clone(self, **changes: Any) -> "FlowModel":
        """An uncompiled copy with the same weights, and with `changes` to its arguments.

        For example, `model.clone(dtype="mixed_bfloat16")` or `model.clone(reference_ops=True)`.
        """
        copy = self.from_config({**self.get_config(), **changes})
        copy.set_weights(self.get_weights())
        return copy

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "FlowModel":
        arguments = dict(config)
        pruned = arguments.pop("pruned_layers", {})
        model = cls(**arguments)
        _pruned_layers.restore(model, pruned)
        return model

    def get_config(self) -> dict[str, Any]:
        pruned = _pruned_layers.describe(self)
        return {
            **self._arguments,
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "reference_ops": self.reference_ops,
            **({"pruned_layers": pruned} if pruned else {}),
        }

    def build(self, input_shape: Any) -> None:
        """Makes the layers' weights by tracing `predictions`."""
        shape = [1, *(extent or _TRIAL_EXTENT for extent in input_shape[0][1:3]), 3]
        trial = tf.function(lambda x: self.predictions([x, x], training=True), autograph=False)
        trial.get_concrete_function(tf.TensorSpec(shape))

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[0][:3], 2)

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape([inputs[0].shape]), "float32")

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

    def _maybe_symbolic_build(self, iterator: Any = None, data_batch: Any = None) -> None:
        # To learn the shapes, Keras would average the replicas' batches, which fails on a mask.
        if self._distribute_strategy is not None:
            frames, flow = tf.zeros([1, 1, 1, 3]), tf.zeros([1, 1, 1, 2])
            super()._maybe_symbolic_build(data_batch=((frames, frames), flow, flow[..., 0]))

    def train_step(self, data: Any) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss, results = self._judge(data, training=True)
            loss = self.optimizer.scale_loss(loss)
        weights = self.trainable_weights
        gradients = _replicas.for_clipping(tape.gradient(loss, weights), self.optimizer)
        self.optimizer.apply(gradients, weights)
        return results

    def test_step(self, data: Any) -> dict[str, tf.Tensor]:
        return self._judge(data, training=False)[1]

    def _judge(self, data: Any, training: bool) -> tuple[tf.Tensor, dict[str, tf.Tensor]]:
        """This replica's part of the loss, and the metrics, which it updates."""
        frames, true, valid = keras.utils.unpack_x_y_sample_weight(data)
        if true is not None:
            true, valid = known_flow(true, valid, "true")
        if isinstance(self.loss, losses.Unsupervised):
            flow, loss = self._unsupervised_loss(frames, training)
        elif true is None:
            raise ValueError(
                "the data has no flow: yield ((first, second), flow, valid), or compile with "
                "losses.Unsupervised()"
            )
        else:
            flow, loss = self._supervised_loss(frames, true, valid, training)
        self._mean_loss().update_state(loss * _replicas.count(), sample_weight=tf.shape(flow)[0])
        return loss, self.compute_metrics(frames, true, tf.stop_gradient(flow), valid)

    def _supervised_loss(
        self, frames: Any, true: tf.Tensor, valid: tf.Tensor, training: bool
    ) -> tuple[tf.Tensor, tf.Tensor]:
        if not isinstance(self.loss, FlowLoss):
            flow = self(frames, training=training)
            return flow, self.compute_loss(frames, true, flow, valid, training)
        if isinstance(self.loss, losses.EndPoint):
            last = predictions = self(frames, training=training)
        elif self.loss.reads_uncertainty:
            predictions = self._with_uncertainty(frames, training)
            last = predictions[-1].flow
        else:
            last = predictions = self.predictions(frames, training=training)
        loss = self.loss(true, predictions, valid) * _replicas.relative_share(valid)
        return final_flow(last, frames[0]), loss + self._penalties()

    def _with_uncertainty(self, frames: Any, training: bool) -> list[losses.Prediction]:
        if "uncertainty" not in inspect.signature(self.predictions).parameters:
            raise ValueError(
                f"{type(self.loss).__name__} reads the uncertainty, but {type(self).__name__} has "
                "none: its predictions take no `uncertainty` argument"
            )
        return self.predictions(frames, training=training, uncertainty=True)

    def _unsupervised_loss(self, frames: Any, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        both_ways = [stack_frames(frames), stack_frames(frames[::-1])]
        predictions = self.predictions(both_ways, training=training)
        forward, backward = zip(*(tf.split(flow, 2) for flow in predictions), strict=True)
        loss = self.loss(frames, (forward, backward))
        return final_flow(forward, frames[0]), loss + self._penalties()

    def _penalties(self) -> tf.Tensor | float:
        """What the layers' regularisers add."""
        return sum(tf.cast(penalty, tf.float32) for penalty in self.losses) / _replicas.count()

    def compute_metrics(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None
    ) -> dict[str, tf.Tensor]:
        if y is None:
            return {"loss": self._mean_loss().result()}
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
        self._called = True  # so that `export` need not wait for a first call
