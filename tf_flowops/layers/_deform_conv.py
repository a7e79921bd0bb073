"""Deformable convolution as a layer."""

from typing import Any

import tensorflow as tf

from tf_flowops._core.registry import register
from tf_flowops.functional import deform_conv2d
from tf_flowops.layers._convolution import ConvLayer


@register
class DeformConv2D(ConvLayer):
    """`keras.layers.Conv2D`, with its arguments and weights, whose taps move.

    Call it on `[image, offsets]` or `[image, offsets, mask]`, as `tf_flowops.deform_conv2d` takes
    them. `data_format` applies to all three. Mixed precision casts only the image.
    """

    def build(self, input_shape: Any) -> None:
        self.kernel = self.add_weight(
            name="kernel",
            shape=self._kernel_shape(_checked(input_shape)[0]),
            initializer=self.kernel_initializer,
            regularizer=self.kernel_regularizer,
            constraint=self.kernel_constraint,
            autocast=False,
        )
        self._add_bias()

    def call(self, inputs: Any) -> tf.Tensor:
        image, offsets, *mask = map(self.channels_last, _checked(inputs))
        output = deform_conv2d(
            self.cast_features(image),
            offsets,
            self.kernel,
            mask[0] if mask else None,
            self.bias,
            strides=self.strides,
            padding=self.padding,
            dilations=self.dilation_rate,
            groups=self.groups,
        )
        return self.in_data_format(self.activation(tf.cast(output, self.compute_dtype)))

    def compute_output_shape(self, input_shape: Any) -> Any:
        shape = list(_checked(input_shape)[1])
        shape[self._channel_axis()] = self.filters
        return tuple(shape)


def _checked(inputs: Any) -> Any:
    if not isinstance(inputs, list | tuple) or len(inputs) not in (2, 3):
        raise ValueError("DeformConv2D takes the list [image, offsets] or [image, offsets, mask]")
    return inputs
