"""Small sums that all steps of rendering use."""

from typing import Any

import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla


def once(values: Any) -> Any:
    """`values`, a structure of tensors of one shape, which XLA must work out once and store.

    Left alone, it repeats a layer's sines and matrix products for every pixel.
    """
    if tf.executing_eagerly():
        return values
    flat = tf.nest.flatten(values)
    (table,) = xla.optimization_barrier(tf.stack(flat))
    return tf.nest.pack_sequence_as(values, tf.unstack(table))


def turn(x: tf.Tensor, y: tf.Tensor, angle: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """(x, y) rotated by `angle`."""
    cos, sin = once((tf.cos(angle), tf.sin(angle)))
    return cos * x - sin * y, sin * x + cos * y


def mix(share: tf.Tensor, chosen: tf.Tensor | float, otherwise: tf.Tensor | float) -> tf.Tensor:
    """`chosen` where `share` is 1, `otherwise` where it is 0, and a blend between."""
    return share * chosen + (1 - share) * otherwise
