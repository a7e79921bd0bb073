"""What PWC-Net and FlowNetC share: their layers, and flow at levels 6 down to 2."""

from typing import Any

import keras
import tensorflow as tf

from tf_flowops import losses
from tf_flowops._core.registry import register
from tf_flowops._native.tf_internals import tape_may_record
from tf_flowops.models._blocks import built, convolution
from tf_flowops.models._framing import Framing, read_at
from tf_flowops.models._padded import PaddedModel

LEVELS = (6, 5, 4, 3, 2)  # level l has 1/2^l of the frames' size
UNIT = 20.0  # every level predicts full-resolution pixels divided by this


@register
def leaky_relu(features: tf.Tensor, slope: float = 0.1) -> tf.Tensor:
    if tf.inside_function() and tape_may_record():
        # With no op in between, TensorFlow's CPU optimiser fuses away the input that the gradient
        # reads, logs "remapper failed" and gives up all its fusions.
        features = tf.ensure_shape(features, features.shape)
    return tf.nn.leaky_relu(features, slope)


def hidden_layer(channels: int, filters: int, size: int = 3, **options: Any) -> keras.layers.Layer:
    return convolution(
        channels, filters, size, activation=leaky_relu, kernel_initializer="he_normal", **options
    )


def flow_head(channels: int) -> keras.layers.Layer:
    # A hundredth of He's deviation, or the first warps would be tens of pixels astray.
    start = keras.initializers.VarianceScaling(2e-4)
    return convolution(channels, 2, kernel_initializer=start, dtype="float32")


def up_layer(channels: int, filters: int, **options: Any) -> keras.layers.Layer:
    # He's start: Keras counts a transposed kernel's inputs as its fan-out.
    start = keras.initializers.VarianceScaling(2.0, "fan_out")
    layer = keras.layers.Conv2DTranspose(
        filters, 4, 2, "same", data_format="channels_last", kernel_initializer=start, **options
    )
    return built(layer, channels)


class CoarseToFine(PaddedModel):
    _multiple = 2 ** LEVELS[0]
    default_loss = losses.MultiScale

    def _levels(self, frames: tf.Tensor) -> list[tf.Tensor]:
        """The padded frames' flow at each of `LEVELS`, in `UNIT`s."""
        raise NotImplementedError

    def call(self, inputs: Any, training: bool = False) -> tf.Tensor:  # type: ignore[override]
        frames, framing = self._padded(inputs)
        return self._span_frame(self._levels(frames)[-1], LEVELS[-1], 1, framing)

    def predictions(self, inputs: Any, training: bool = False) -> list[tf.Tensor]:  # type: ignore[override]
        frames, framing = self._padded(inputs)
        levels = zip(LEVELS, self._levels(frames), strict=True)
        return [self._span_frame(flow, level, 2**level, framing) for level, flow in levels]

    def _span_frame(self, flow: tf.Tensor, level: int, shrink: int, framing: Framing) -> tf.Tensor:
        """A level's flow over the unpadded frame, at 1/`shrink` of its size and in those pixels."""
        height, width = (-(-extent // shrink) for extent in framing.size)
        if not (framing.is_exact and shrink == 2**level):
            positions = (framing.positions((height, width)) + 0.5) / 2**level - 0.5
            flow = read_at(flow, positions)
        return flow * (UNIT / framing.pixel_size((height, width)))
