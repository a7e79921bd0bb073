"""What the loss objects share."""

from typing import Any, ClassVar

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
    """The base of a loss that sees every prediction: write `call(true, predictions, valid)`.

    `call` returns a float32 scalar. Like Keras's own losses, the object divides that by the number
    of replicas, whose gradients are summed.

    Args:
        name: as for any Keras loss.
        options: become attributes, and are saved with the loss.

    Attributes:
        reads_uncertainty: whether `predictions` is a list of `Prediction`, and not of flows.
    """

    reads_uncertainty: ClassVar[bool] = False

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
