"""What the loss objects share."""

from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow


def as_predictions(predictions: TensorLike) -> list[tf.Tensor]:
    """A list of flows, from a list, from flows stacked as [T, N, H, W, 2], or from one flow."""
    if not isinstance(predictions, list | tuple):
        flow = as_flow(predictions, "predictions")
        return tf.unstack(flow) if flow.shape.rank == 5 else [flow]
    if not predictions:
        raise ValueError("predictions must hold at least one flow, got none")
    return [as_flow(flow, "predictions") for flow in predictions]


class FlowLoss(keras.losses.Loss):
    """A float32 scalar, with the constructor's `options` as attributes and as its config.

    Like Keras's own losses it divides by the number of replicas, whose gradients are summed.
    """

    def __init__(self, name: str | None, **options: Any) -> None:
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
