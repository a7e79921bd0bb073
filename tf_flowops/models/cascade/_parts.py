"""What Cascade's encoder and its levels share."""

from typing import Any

import keras
import tensorflow as tf

from tf_flowops.models._blocks import convolution

FINE_CELL = 4
"""The pixels to a side of a cell of the finest level."""


def layer(
    channels: int, filters: int, size: Any = 3, *, gain: float = 1.0, **options: Any
) -> keras.layers.Conv2D:
    """A convolution that starts at `gain` times He's deviation."""
    start = keras.initializers.VarianceScaling(2 * gain**2)
    return convolution(channels, filters, size, kernel_initializer=start, **options)


def aligned(channels: int) -> int:
    """The next multiple of 8, which cuDNN needs for its fast kernels."""
    return channels + -channels % 8


def normed(features: tf.Tensor, *, centred: bool = False, length: float = 1.0) -> tf.Tensor:
    """Gives each pixel's channels a root mean square of `length`."""
    wide = tf.cast(features, tf.float32)
    power = tf.reduce_mean(tf.square(wide), -1, keepdims=True)
    if centred:
        # Centring first would make XLA take twice as long to compile a training step.
        mean = tf.reduce_mean(wide, -1, keepdims=True)
        wide, power = wide - mean, tf.nn.relu(power - tf.square(mean))
    return tf.cast(wide * (length * tf.math.rsqrt(power + 1e-3)), features.dtype)
