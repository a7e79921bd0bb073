"""Muon (Jordan et al., 2024) for convolutions, which Keras's own Muon leaves to AdamW."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.keras_internals import momentum_of
from tf_flowops._core.registry import register
from tf_flowops.training._precision import gpus_have_bfloat16

# a x + b x^3 + c x^5, five times over, takes every singular value in (0.002, 1] to about 1.
_POLYNOMIAL = (3.4445, -4.7750, 2.0315)
_ROUNDS = 5
_ADAM_UPDATE_RMS = 0.2
_NARROWEST = 8  # leaves out the layers that read frames or flow, and those that write flow
_SMALLEST_GROUP = 64


@register
class Muon(keras.optimizers.AdamW):
    """Moves each hidden kernel along its orthogonalised momentum, and all else as AdamW does.

    It takes AdamW's arguments, and its steps are scaled to the usual size of AdamW's.
    """

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        # Keras hands over one kernel at a time. Each waits for the others of its group.
        sizes = collections.Counter(_group(each.shape) for each in grads if each is not None)
        object.__setattr__(self, "_groups", (sizes, collections.defaultdict(list)))
        super().apply(grads, trainable_variables)

    def update_step(self, gradient: tf.Tensor, variable: Any, learning_rate: tf.Tensor) -> None:
        group = _group(variable.shape)
        if group is None:
            super().update_step(gradient, variable, learning_rate)
            return
        gradient = tf.convert_to_tensor(gradient)
        stored = momentum_of(self, variable)
        momentum = gradient + self.beta_1 * (stored - gradient)
        self.assign(stored, momentum)
        ahead = gradient + self.beta_1 * (momentum - gradient)
        sizes, waiting = self._groups
        place = group, variable.device
        waiting[place].append((variable, tf.reshape(ahead, [-1, variable.shape[-1]])))
        if len(waiting[place]) == sizes[group]:
            kernels, matrices = zip(*waiting.pop(place), strict=True)
            for kernel, matrix in zip(kernels, orthogonalise(matrices), strict=True):
                size = learning_rate * _ADAM_UPDATE_RMS * math.sqrt(max(matrix.shape))
                self.assign_sub(kernel, size * tf.reshape(matrix, kernel.shape))


def is_hidden_kernel(shape: Sequence[int]) -> bool:
    return len(shape) >= 2 and min(shape[-2:]) >= _NARROWEST


def _group(shape: Sequence[int]) -> int | None:
    """The power of two that holds a kernel's shorter side as a matrix, or None for AdamW."""
    if not is_hidden_kernel(shape):
        return None
    shorter = min(math.prod(shape[:-1]), shape[-1])
    return max(_SMALLEST_GROUP, 1 << (shorter - 1).bit_length())


def orthogonalise(matrices: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    """Keeps each matrix's singular vectors, and brings its singular values near 1.

    They go through as one batch, padded with zeros, which stay zeros and change nothing.
    """
    talls = [_turned(matrix, like=matrix) for matrix in matrices]
    rows, columns = (max(tall.shape[axis] for tall in talls) for axis in (0, 1))
    batch = tf.stack(
        [tf.pad(x, [(0, rows - x.shape[0]), (0, columns - x.shape[1])]) for x in talls]
    )
    batch /= tf.norm(batch, axis=(1, 2), keepdims=True) + 1e-12
    batch = tf.cast(batch, tf.bfloat16) if gpus_have_bfloat16() else batch
    a, b, c = _POLYNOMIAL
    for _ in range(_ROUNDS):
        gram = tf.matmul(batch, batch, transpose_a=True)
        batch = a * batch + batch @ (b * gram + c * gram @ gram)
    return [
        tf.cast(_turned(padded[: tall.shape[0], : tall.shape[1]], like=matrix), matrix.dtype)
        for matrix, tall, padded in zip(matrices, talls, tf.unstack(batch), strict=True)
    ]


def _turned(matrix: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.transpose(matrix) if like.shape[0] < like.shape[1] else matrix
