"""What every layer around an op shares."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flowops import _native
from tf_flowops._core.arguments import choice


class FlowLayer(keras.layers.Layer):
    """Saves its `options`, leaves flow alone under mixed precision, and knows if XLA can run it."""

    def __init__(self, options: dict[str, Any], **kwargs: Any) -> None:
        # Keras's own cast would round a flow of 200.4 to 200.
        super().__init__(**{**kwargs, "autocast": False})
        self.supports_jit = _native.supports_jit()
        self.options = options

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.options}

    def cast_features(self, tensor: tf.Tensor) -> tf.Tensor:
        """To the compute type. Integers are left for the op to refuse."""
        return tf.cast(tensor, self.compute_dtype) if tensor.dtype.is_floating else tensor

    def cast_positions(self, tensor: tf.Tensor) -> tf.Tensor:
        """Between float32 and float64 as the policy says, but never to half precision."""
        wide = "float64" if self.compute_dtype == "float64" else "float32"
        return tf.cast(tensor, wide) if tensor.dtype in (tf.float32, tf.float64) else tensor


class ImageLayer(FlowLayer):
    """Takes `data_format` as Keras's layers do. The ops themselves are channels-last."""

    def __init__(
        self, options: dict[str, Any], *, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(options, **kwargs)
        self.data_format = choice(
            "data_format",
            keras.config.image_data_format() if data_format is None else data_format,
            ("channels_last", "channels_first"),
        )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "data_format": self.data_format}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """A stored layer that names no format is channels-last, whatever Keras's setting is."""
        return super().from_config({"data_format": "channels_last", **config})

    def channels_last(self, tensor: tf.Tensor) -> tf.Tensor:
        """From the layer's format."""
        return tensor if self.data_format == "channels_last" else _rolled(tensor, -1)

    def in_data_format(self, tensor: tf.Tensor, channel_axes: int = 1) -> tf.Tensor:
        """From channels-last."""
        return tensor if self.data_format == "channels_last" else _rolled(tensor, channel_axes)


def _rolled(tensor: tf.Tensor, shift: int) -> tf.Tensor:
    """With the order of all axes after the batch rotated."""
    rank = tensor.shape.rank
    if rank is None:
        axes = tf.range(1, tf.rank(tensor))
        return tf.transpose(tensor, tf.concat([[0], axes[-shift:], axes[:-shift]], 0))
    axes = list(range(rank))
    return tf.transpose(tensor, axes[:1] + axes[1:][-shift:] + axes[1:][:-shift])


class OpLayer(ImageLayer):
    """Calls a function on a list of tensors, with the options given to the constructor."""

    function: ClassVar[Callable[..., tf.Tensor]]
    input_names: ClassVar[tuple[str, ...]]
    feature_names: ClassVar[tuple[str, ...]]  # the inputs that follow the compute type
    optional_inputs: ClassVar[int] = 0
    channel_axes: ClassVar[int] = 1  # the output's last axes, which `data_format` moves

    def build(self, input_shape: Any) -> None:
        """There are no weights."""

    def call(self, inputs: Any) -> tf.Tensor:
        tensors = inputs if isinstance(inputs, list | tuple) else [inputs]
        if not 0 <= len(self.input_names) - len(tensors) <= self.optional_inputs:
            raise ValueError(
                f"{type(self).__name__} takes the list [{', '.join(self.input_names)}], "
                f"got {len(tensors)} tensor(s)"
            )
        output = type(self).function(*map(self.prepared, self.input_names, tensors), **self.options)
        return self.in_data_format(output, self.channel_axes) if self.channel_axes else output

    def prepared(self, name: str, tensor: tf.Tensor) -> tf.Tensor:
        cast = self.cast_features if name in self.feature_names else self.cast_positions
        return self.channels_last(cast(tensor))

    def compute_output_spec(self, inputs: Any) -> Any:
        """Asks the op itself, so that declared and real shapes cannot differ."""
        with tf.Graph().as_default():
            placeholders = keras.tree.map_structure(
                lambda spec: tf.raw_ops.Placeholder(dtype=spec.dtype, shape=spec.shape), inputs
            )
            return keras.tree.map_structure(
                lambda output: keras.KerasTensor(tuple(output.shape), output.dtype.name),
                self.call(placeholders),
            )

    def compute_output_shape(self, input_shape: Any) -> Any:
        specs = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
        return keras.tree.map_structure(lambda spec: spec.shape, self.compute_output_spec(specs))
