"""What all flow models share: how they are called, copied, saved and fitted."""

from typing import Any, ClassVar, NamedTuple

import keras
import tensorflow as tf

from tf_flowops import _native, layers, losses, metrics, reference
from tf_flowops._core.fields import known_flow, size_of
from tf_flowops.layers import OpLayer
from tf_flowops.losses import FlowLoss
from tf_flowops.models import _pruned_layers, _replicas
from tf_flowops.models._framing import Framing, stack_frames

FRAMES_SHAPE = [(None, None, None, 3)] * 2


class Flows(NamedTuple):
    final: tf.Tensor  # at the frames' size
    predictions: list[tf.Tensor]


class FlowModel(keras.Model):
    """Maps RGB frames `[first, second]`, [N, H, W, 3] in [0, 1], to float32 flow [N, H, W, 2].

    Args:
        reference_ops: use `tf_flowops.reference` in place of the native ops. It is slower, and
            RAFT then holds the all-pairs volume.
    """

    _multiple: ClassVar[int]  # frames are padded to a multiple of this
    _default_loss: ClassVar[type[keras.Loss]]

    def __init__(self, *, reference_ops: bool = False, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "autocast": False})
        self.reference_ops = reference_ops
        self.supports_jit = reference_ops or _native.supports_jit()
        self.flow_sampler = layers.Sample(border="clamp", dtype="float32")

    def _flows(
        self, frames: tf.Tensor, framing: Framing, *, every: bool, training: bool, **options: Any
    ) -> Flows:
        """Runs the network on padded frames [2N, H, W, 3] in [-1, 1], the first frames first.

        Without `every`, only the final flow is wanted.
        """
        raise NotImplementedError

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:
        return self._run(inputs, every=False, training=training).final

    def predictions(self, inputs: Any, training: bool = False, **options: Any) -> list[tf.Tensor]:
        """The flow of every level or iteration, ending with the final one.

        Each spans the whole frame, and is measured in its own pixels.
        """
        return self._run(inputs, every=True, training=training, **options).predictions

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
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "reference_ops": self.reference_ops,
            **({"pruned_layers": pruned} if pruned else {}),
        }

    def build(self, input_shape: Any) -> None:
        """The constructor has made the weights, so `export` need not wait for a first call."""
        self._called = True

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return (*input_shape[0][:3], 2)

    def compute_output_spec(self, inputs: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.compute_output_shape([inputs[0].shape]), "float32")

    def _run(self, inputs: Any, **options: Any) -> Flows:
        frames = stack_frames(inputs)
        framing = Framing(size_of(frames), self._multiple)
        frames = tf.cast(2 * framing.pad(frames) - 1, self.compute_dtype)
        return self._flows(frames, framing, **options)

    def _op(self, layer: OpLayer, *tensors: tf.Tensor) -> tf.Tensor:
        if self.reference_ops:
            return getattr(reference, type(layer).function.__name__)(*tensors, **layer.options)
        return layer(list(tensors))

    def _sample_flow(self, flow: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
        """Reads every flow of a batch at the same positions [H, W, 2]."""
        positions = tf.tile(positions[None], [tf.shape(flow)[0], 1, 1, 1])
        return self._op(self.flow_sampler, flow, positions)

    def compile(self, optimizer: Any = "adam", loss: Any = None, **kwargs: Any) -> None:
        """As Keras's, but the loss defaults to the paper's, and every metric gets the mask.

        `Sequence`, `MultiScale` and `Unsupervised` judge all predictions, and any other loss the
        final flow. Labelled data is scored by `EndPointError` unless `metrics` names others.
        """
        loss = self._default_loss() if loss is None else loss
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
        ours = isinstance(self.loss, FlowLoss)
        every = ours and not isinstance(self.loss, losses.EndPoint)
        flow, predictions = self._run(frames, every=every, training=training)
        if not ours:
            return flow, self.compute_loss(frames, true, flow, valid, training)
        loss = self.loss(true, predictions if every else flow, valid)
        return flow, loss * _replicas.relative_share(valid) + self._penalties()

    def _unsupervised_loss(self, frames: Any, training: bool) -> tuple[tf.Tensor, tf.Tensor]:
        both_ways = [stack_frames(frames), stack_frames(frames[::-1])]
        flows, predictions = self._run(both_ways, every=True, training=training)
        forward, backward = zip(*(tf.split(flow, 2) for flow in predictions), strict=True)
        loss = self.loss(frames, (forward, backward))
        return tf.split(flows, 2)[0], loss + self._penalties()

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
