"""The type that a reference computes in."""

import tensorflow as tf

from tf_flowops._core.arguments import wide_type


def widen(tensor: tf.Tensor) -> tf.Tensor:
    """float64 stays as it is, and every other type becomes float32."""
    return tf.cast(tensor, wide_type(tensor))
