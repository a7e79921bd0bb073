import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.harness import assert_close, normal
from tf_flowops.training import Muon
from tf_flowops.training._precision import gpus_have_bfloat16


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


def test_kernels_move_together_as_each_would_alone():
    shapes = [(3, 3, 8, 16), (1, 1, 8, 40), (16,), (3, 3, 16, 72), (24, 12), (3, 3, 8, 16)]
    gradients = [normal(*shape) * 10.0**index for index, shape in enumerate(shapes)]
    variables = [keras.Variable(np.zeros_like(gradient)) for gradient in gradients]
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        Muon(0.1).apply([*map(tf.constant, gradients[:-1]), None], variables)
    rounding = 5e-3 if gpus_have_bfloat16() else 1e-5
    for variable, gradient in zip(variables[:-1], gradients, strict=False):
        np.testing.assert_allclose(variable, first_step(Muon(0.1), gradient), atol=rounding)
