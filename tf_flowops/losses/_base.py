"""What the loss objects share."""

from collections.abc import Mapping
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow, axes_of, size_of
from tf_flowops._core.keras_internals import NoticesItsModel
from tf_flowops.geometry import resize_image, resize_sparse_flow


def as_predictions(predictions: TensorLike) -> list[tf.Tensor]:
    """A list of flows, from a list, a stack [T, N, H, W, 2], one flow, or a dict's "flow"."""
    if isinstance(predictions, Mapping):
        if "flow" not in predictions:
            raise ValueError(f'the outputs {list(predictions)} have no "flow" for the loss to read')
        return as_predictions(predictions["flow"])
    if not isinstance(predictions, list | tuple):
        flow = as_flow(predictions, "predictions", volumes=True)
        return tf.unstack(flow) if flow.shape.rank == 5 and axes_of(flow) == 2 else [flow]
    if not predictions:
        raise ValueError("predictions must hold at least one flow, got none")
    return [as_flow(flow, "predictions", volumes=True) for flow in predictions]


def at_level(true: tf.Tensor, weights: tf.Tensor, flow: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The truth and its mask or weights, averaged over the blocks that are the pixels of `flow`."""
    size = size_of(flow)
    level_true, level_known = resize_sparse_flow(true, weights, size)
    if weights.dtype.is_bool:
        return level_true, level_known
    total, share = tf.unstack(resize_image(tf.stack([weights, tf.sign(weights)], -1), size), 2, -1)
    return level_true, tf.where(level_known, tf.math.divide_no_nan(total, share), 0.0)


class FlowLoss(NoticesItsModel, keras.losses.Loss):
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
        reads_frames: whether `call` has a fourth argument, `frames`, for the model's inputs. Such a
            loss can ask a teacher, and on data without labels its `true` and `valid` are None.
    """

    reads_uncertainty: ClassVar[bool] = False
    needs_labels: ClassVar[bool] = True
    reads_frames: ClassVar[bool] = False

    def __init__(self, name: str | None = None, **options: Any) -> None:
        super().__init__(name=name, dtype="float32")
        for option, value in options.items():
            setattr(self, option, value)
        self._option_names = tuple(options)

    def __call__(
        self, y_true: Any, y_pred: Any, sample_weight: Any = None, **frames: Any
    ) -> tf.Tensor:
        # Keras's own reduction would divide by the number of all pixels, valid or not.
        replica = tf.distribute.get_replica_context()
        replicas = replica.num_replicas_in_sync if replica else 1
        return self.call(y_true, y_pred, sample_weight, **frames) / replicas

    def _given_to(self, model: keras.Model) -> None:
        """Lets `model`, which has just been compiled with this loss, show it all its outputs."""
        from tf_flowops.losses._plain_models import adapt  # which needs this class

        adapt(model)

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._option_names}

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, **self._options()}
