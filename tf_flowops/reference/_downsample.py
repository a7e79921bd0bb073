"""Block means as a reshape and a mean."""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, integer, sizes
from tf_flowops.reference._precision import widen


def downsample(image: TensorLike, scale: int = 2) -> tf.Tensor:
    """`tf_flowops.downsample` in plain TensorFlow."""
    image, scale = floats("image", image), integer("scale", scale)
    batch, height, width, channels = sizes(image, 4)
    blocks = [batch, height // scale, scale, width // scale, scale, channels]
    return tf.cast(tf.reduce_mean(tf.reshape(widen(image), blocks), [2, 4]), image.dtype)
