"""The type that a reference computes in."""

import tensorflow as tf


def widen(tensor: tf.Tensor) -> tf.Tensor:
    """float64 stays as it is, and every other type becomes float32."""
    return tensor if tensor.dtype == tf.float64 else tf.cast(tensor, tf.float32)
