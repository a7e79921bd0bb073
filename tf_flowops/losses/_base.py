"""What the loss objects share."""

from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow, size_of
from tf_flowops.geometry import resize_flow, resize_image, resize_sparse_flow


def as_predictions(predictions: TensorLike) -> list[tf.Tensor]:
    """A list of flows, from a list, from flows stacked as [T, N, H, W, 2], or from one flow."""
    if not isinstance(predictions, list | tuple):
        flow = as_flow(predictions, "predictions")
        return tf.unstack(flow) if flow.shape.rank == 5 else [flow]
    if not predictions:
        raise ValueError("predictions must hold at least one flow, got none")
    return [as_flow(flow, "predictions") for flow in predictions]


def final_flow(outputs: Any, frames: tf.Tensor) -> tf.Tensor:
    """A model's flow, or the last of its list of flows, as float32 at the size of `frames`."""
    flow = as_predictions(outputs)[-1]
    same_size = flow.shape[1:3].is_fully_defined() and flow.shape[1:3] == frames.shape[1:3]
    return flow if same_size else resize_flow(flow, size_of(frames))


def at_level(true: tf.Tensor, weights: tf.Tensor, flow: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The truth and its mask or weights, averaged over the blocks that are the pixels of `flow`."""
    size = size_of(flow)
    level_true, level_known = resize_sparse_flow(true, weights, size)
    if weights.dtype.is_bool:
        return level_true, level_known
    total, share = tf.unstack(resize_image(tf.stack([weights, tf.sign(weights)], -1), size), 2, -1)
    return level_true, tf.where(level_known, tf.math.divide_no_nan(total, share), 0.0)


def require_labels(true: Any) -> None:
    if true is None:
        raise ValueError(
            "the data has no flow: yield ((first, second), flow, valid), or compile with "
            "losses.Unsupervised()"
        )


def penalties(model: keras.Model) -> tf.Tensor | float:
    """This replica's part of what the layers' regularisers add."""
    total = sum(tf.reduce_sum(tf.cast(penalty, tf.float32)) for penalty in model.losses)
    return total / tf.distribute.get_strategy().num_replicas_in_sync


class FlowLoss(keras.losses.Loss):
    """The base of a loss that sees every prediction: write `call(true, predictions, valid)`.

    `call` returns a float32 scalar. Like Keras's own losses, the object divides that by the number
    of replicas, whose gradients are summed. It works in the `compile` of any Keras model that
    returns a flow or a list of flows.

    Args:
        name: as for any Keras loss.
        options: become attributes, and are saved with the loss.

    Attributes:
        reads_uncertainty: whether `predictions` is a list of `Prediction`, and not of flows.
        needs_labels: False for a loss that is called as `Unsupervised` is.
    """

    reads_uncertainty: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True

    def __init__(self, name: str | None = None, **options: Any) -> None:
        super().__init__(name=name, dtype="float32")
        for option, value in options.items():
            setattr(self, option, value)
        self._option_names = tuple(options)

    def __call__(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> tf.Tensor:
        # Keras's own reduction would divide by the number of all pixels, valid or not.
        replica = tf.distribute.get_replica_context()
        replicas = replica.num_replicas_in_sync if replica else 1
        return self.call(y_true, y_pred, sample_weight) / replicas

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self._options()}
