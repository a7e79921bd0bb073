"""What the layers share that take the arguments of `keras.layers.Conv2D`."""

from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.arguments import Spatial, choice, integer, pair
from tf_flowops._core.keras_internals import is_called_by_tf_keras
from tf_flowops.layers._base import ImageLayer

_SERIALIZERS = {
    "activation": keras.activations,
    "kernel_initializer": keras.initializers,
    "bias_initializer": keras.initializers,
    "kernel_regularizer": keras.regularizers,
    "bias_regularizer": keras.regularizers,
    "activity_regularizer": keras.regularizers,
    "kernel_constraint": keras.constraints,
    "bias_constraint": keras.constraints,
}
_PLAIN_OPTIONS = (
    "filters",
    "kernel_size",
    "strides",
    "padding",
    "data_format",
    "dilation_rate",
    "groups",
    "use_bias",
)
CONV_ARGUMENTS = (*_PLAIN_OPTIONS, *_SERIALIZERS)


class ConvLayer(ImageLayer):
    """Checks and saves those arguments. A subclass makes the kernel."""

    def __init__(
        self,
        filters: int,
        kernel_size: Spatial,
        strides: Spatial = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Spatial = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            {}, data_format=data_format, activity_regularizer=activity_regularizer, **kwargs
        )
        self.filters = integer("filters", filters)
        self.kernel_size = pair("kernel_size", kernel_size)
        self.strides = pair("strides", strides)
        self.padding = choice("padding", str(padding).lower(), ("valid", "same"))
        self.dilation_rate = pair("dilation_rate", dilation_rate)
        self.groups = integer("groups", groups)
        self.activation = keras.activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = keras.initializers.get(kernel_initializer)
        self.bias_initializer = keras.initializers.get(bias_initializer)
        self.kernel_regularizer = keras.regularizers.get(kernel_regularizer)
        self.bias_regularizer = keras.regularizers.get(bias_regularizer)
        self.kernel_constraint = keras.constraints.get(kernel_constraint)
        self.bias_constraint = keras.constraints.get(bias_constraint)
        if self.filters % self.groups:
            raise ValueError(f"groups must divide the {filters} filters, got {groups}")

    @tf.autograph.experimental.do_not_convert
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if self.trainable and is_called_by_tf_keras([arguments, options]):
            raise TypeError(
                f"{type(self).__name__} is a Keras 3 layer, whose weights a tf_keras model would "
                "never train. Make the weights in a tf_keras layer, and pass them to the function "
                "tf_flowops.deform_conv2d or tf_flowops.sparse_conv2d, which work there"
            )
        return super().__call__(*arguments, **options)

    def get_config(self) -> dict[str, Any]:
        plain = {name: getattr(self, name) for name in _PLAIN_OPTIONS}
        objects = {name: kind.serialize(getattr(self, name)) for name, kind in _SERIALIZERS.items()}
        return {**super().get_config(), **plain, **objects}

    def _channel_axis(self) -> int:
        return 1 if self.data_format == "channels_first" else 3

    def _kernel_shape(self, input_shape: Any) -> tuple[int, int, int, int]:
        channels = input_shape[self._channel_axis()] if len(input_shape) == 4 else None
        if not channels or channels % self.groups:
            raise ValueError(
                "the input must have four axes, and its channels must be a known multiple of "
                f"groups={self.groups}, got shape {tuple(input_shape)}"
            )
        return (*self.kernel_size, channels // self.groups, self.filters)

    def _add_bias(self) -> None:
        self.bias = None
        if self.use_bias:
            self.bias = self.add_weight(
                name="bias",
                shape=(self.filters,),
                initializer=self.bias_initializer,
                regularizer=self.bias_regularizer,
                constraint=self.bias_constraint,
                autocast=False,
            )
