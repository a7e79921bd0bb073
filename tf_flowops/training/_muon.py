"""Muon (Jordan et al., 2024) for convolutions, which Keras's own Muon leaves to AdamW."""

import math
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.registry import register

# a x + b x^3 + c x^5, five times over, takes every singular value in (0.002, 1] to about 1.
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5
_ADAM_UPDATE_RMS = 0.2
_NARROWEST = 8  # leaves out the layers that read frames or flow, and those that write flow


@register
class Muon(keras.optimizers.AdamW):
    """Moves each hidden kernel along its orthogonalised momentum, and all else as AdamW does.

    It takes AdamW's arguments, and its steps are scaled to the usual size of AdamW's.
    """

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: tf.Tensor) -> None:
        if len(variable.shape) < 2 or min(variable.shape[-2:]) < _NARROWEST:
            super().update_step(gradient, variable, learning_rate)
            return
        stored = self._momentums[self._get_variable_index(variable)]
        momentum = gradient + self.beta_1 * (stored - gradient)
        self.assign(stored, momentum)
        ahead = gradient + self.beta_1 * (momentum - gradient)
        matrix = tf.reshape(ahead, [-1, variable.shape[-1]])
        size = learning_rate * _ADAM_UPDATE_RMS * math.sqrt(max(matrix.shape))
        self.assign_sub(variable, size * tf.reshape(orthogonalise(matrix), variable.shape))


def orthogonalise(matrix: tf.Tensor) -> tf.Tensor:
    """Keeps the singular vectors, and brings the singular values near 1."""
    tall = matrix.shape[0] >= matrix.shape[1]
    matrix /= tf.norm(matrix) + 1e-12
    a, b, c = _POLYNOMIAL
    for _ in range(_ROUNDS):
        gram = tf.matmul(matrix, matrix, transpose_a=tall, transpose_b=not tall)
        factor = b * gram + c * gram @ gram
        matrix = a * matrix + (matrix @ factor if tall else factor @ matrix)
    return matrix
