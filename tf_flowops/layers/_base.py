"""What every layer around an op shares."""

from collections.abc import Callable
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tf_flowops import _native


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


class OpLayer(FlowLayer):
    """Calls a function on a list of tensors, with the options given to the constructor."""

    function: ClassVar[Callable[..., tf.Tensor]]
    input_names: ClassVar[tuple[str, ...]]
    feature_names: ClassVar[tuple[str, ...]]  # the inputs that follow the compute type
    optional_inputs: ClassVar[int] = 0

    def build(self, input_shape: Any) -> None:
        """There are no weights."""

    def call(self, inputs: Any) -> tf.Tensor:
        tensors = inputs if isinstance(inputs, list | tuple) else [inputs]
        if not 0 <= len(self.input_names) - len(tensors) <= self.optional_inputs:
            raise ValueError(
                f"{type(self).__name__} takes the list [{', '.join(self.input_names)}], "
                f"got {len(tensors)} tensor(s)"
            )
        tensors = [
            self.cast_features(tensor) if name in self.feature_names else tensor
            for name, tensor in zip(self.input_names, tensors, strict=False)
        ]
        return type(self).function(*tensors, **self.options)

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
