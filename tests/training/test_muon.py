import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.harness import assert_close, normal
from tf_flowops.training import Muon


def first_step(optimizer, gradient):
    variable = keras.Variable(np.zeros_like(gradient))
    optimizer.apply([tf.constant(gradient)], [variable])
    return variable.numpy()


@pytest.mark.parametrize("shape", [(3, 3, 8, 16), (1, 1, 8, 40)])
def test_a_kernel_moves_equally_along_each_singular_direction(shape):
    gradient = normal(*shape) * np.geomspace(1, 30, shape[-1], dtype=np.float32)
    matrix = gradient.reshape(-1, shape[-1])
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    step = first_step(Muon(1.0, weight_decay=0.0), gradient).reshape(matrix.shape)
    strengths = -left.T @ step @ right.T / (0.2 * np.sqrt(max(matrix.shape)))
    assert_close(strengths, np.eye(len(strengths)), 0.35)  # the polynomial settles in 0.68 to 1.2


@pytest.mark.parametrize("shape", [(16,), (7, 7, 3, 32), (3, 3, 32, 2)])
def test_biases_and_outer_layers_move_as_with_adamw(shape):
    gradient = normal(*shape)
    assert_close(first_step(Muon(0.1), gradient), first_step(keras.optimizers.AdamW(0.1), gradient))
