"""Small sums that all steps of rendering use."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.fields import pixel_grid
from tf_flowops._native.tf_internals import optimization_barrier


def centred_grid(size: Any) -> list[tf.Tensor]:
    """The pixels' x and y [H, W], measured from the centre in half-diagonals."""
    centre = (np.array(size[::-1], np.float32) - 1) / 2
    return tf.unstack((pixel_grid(*size) - centre) / (math.hypot(*size) / 2), axis=-1)


def once(values: Any) -> Any:
    """`values`, a structure of tensors of one shape, which XLA must work out once and store.

    Left alone, it repeats a layer's sines and matrix products for every pixel.
    """
    if tf.executing_eagerly():
        return values
    flat = tf.nest.flatten(values)
    (table,) = optimization_barrier(tf.stack(flat))
    return tf.nest.pack_sequence_as(values, tf.unstack(table))


def turn(x: tf.Tensor, y: tf.Tensor, angle: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """(x, y) rotated by `angle`."""
    cos, sin = once((tf.cos(angle), tf.sin(angle)))
    return cos * x - sin * y, sin * x + cos * y


def mix(share: tf.Tensor, chosen: tf.Tensor | float, otherwise: tf.Tensor | float) -> tf.Tensor:
    """`chosen` where `share` is 1, `otherwise` where it is 0, and a blend between."""
    return share * chosen + (1 - share) * otherwise


def strengths(motion: float, effects: float) -> tuple[float, float]:
    if not (0 <= motion <= 2 and 0 <= effects <= 2):
        raise ValueError(f"motion and effects must be from 0 to 2, got {motion} and {effects}")
    return motion, effects
