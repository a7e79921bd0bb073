"""Keras 2 runs our functions, and is told that it cannot train our layers."""

import numpy as np
import pytest

import tf_flowops as flowops
from tests.support.harness import normal
from tf_flowops import layers

tf_keras = pytest.importorskip("tf_keras")

IMAGE, OFFSETS = normal(2, 4, 4, 3), normal(2, 4, 4, 18)


def model_of(layer):
    inputs = [tf_keras.Input(array.shape[1:]) for array in (IMAGE, OFFSETS)]
    return tf_keras.Model(inputs, layer(inputs))


def test_a_layer_with_weights_is_refused_there_and_nowhere_else():
    layer = layers.DeformConv2D(3, 3, padding="same")
    for used in layer, tf_keras.layers.Lambda(lambda inputs: layer(inputs)):
        with pytest.raises(TypeError, match=r"never train.*tf_flowops\.deform_conv2d"):
            model_of(used)
    assert layer([IMAGE, OFFSETS]).shape == IMAGE.shape


def test_the_function_trains_there():
    class Deformable(tf_keras.layers.Layer):
        def build(self, shapes):
            self.kernel = self.add_weight("kernel", (3, 3, 3, 3), initializer="zeros")

        def call(self, inputs):
            return flowops.deform_conv2d(*inputs, self.kernel, padding="same")

    model = model_of(Deformable())
    model.compile("sgd", "mse", run_eagerly=True)
    model.train_on_batch([IMAGE, OFFSETS], IMAGE)
    assert np.all(model.get_weights()[0] != 0)
