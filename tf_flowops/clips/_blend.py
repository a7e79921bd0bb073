"""The small network that blends the candidates for an in-between frame."""

import functools
import itertools
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flowops._core.fields import size_of
from tf_flowops._core.registry import register
from tf_flowops.clips._candidates import CLUES, PICTURES, Candidates, Pair, candidates

WEIGHTS = Path(__file__).with_name("blend.keras")
_WIDTHS = (16, 24, 32, 48, 48, 48)  # from the frames' size down to 1/32
# Untrained, it takes each frame along its own best matches, and softens nothing.
_START = np.array([0, -2.5, -2.5, -2.5, -2.5, 0, -2.5, -2.5, -3, -3], np.float32)
_TRACE = 0.03
_RIM = ((0, 0), (1, 1), (1, 1), (0, 0))


@register
class Blend(keras.Model):
    """A U-Net that reads the clues. It weighs the candidates, and softens where all are wrong.

    Its inputs are a `Pair`'s six tensors and the times [N], and its output is the frames. Since it
    only takes weighted means, it cannot invent a colour.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        steps = list(itertools.pairwise(_WIDTHS))
        self.stem = _convolution(CLUES, _WIDTHS[0], 1)
        self.shrinks = [_convolution(fine, coarse, 2, strides=2) for fine, coarse in steps]
        self.downward = [_convolution(coarse, coarse) for _, coarse in steps]
        self.narrows = [_convolution(coarse, fine, 1, gain=0.5) for fine, coarse in steps]
        self.upward = [_convolution(coarse, coarse) for _, coarse in steps]
        self.head = _convolution(_WIDTHS[0], _WIDTHS[0], gain=0.05)
        self.built = True

    def call(self, inputs: Any) -> tf.Tensor:
        *pair, time = inputs
        time = tf.reshape(time, [-1, 1, 1, 1])
        found = candidates(Pair(*pair), time)
        return blended(found.pictures, self.shares(found, time))

    def shares(self, found: Candidates, time: tf.Tensor) -> tf.Tensor:
        """[N, H, W, PICTURES + 1]: each picture's weight, and then how much to soften."""
        levels = [tf.nn.relu(self.stem(found.clues))]
        for shrink, layer in zip(self.shrinks, self.downward, strict=True):
            levels.append(tf.nn.relu(layer(tf.nn.relu(shrink(levels[-1])))))
        features = levels.pop()
        for layer, narrow in zip(self.upward[::-1], self.narrows[::-1], strict=True):
            finer, coarse = levels.pop(), narrow(features + tf.nn.relu(layer(features)))
            height, width = size_of(finer)
            doubled = tf.nn.depth_to_space(tf.tile(coarse, [1, 1, 1, 4]), 2)
            features = tf.nn.relu(finer + doubled[:, :height, :width])
        # The head has spare channels, since a GPU is quicker with sixteen.
        logits = tf.cast(self.head(features)[..., : PICTURES + 1], tf.float32) + _START
        weights = tf.nn.softmax(logits[..., :-1] + tf.math.log(found.priors + 1e-30))
        return tf.concat([weights, 4 * time * (1 - time) * tf.sigmoid(logits[..., -1:])], -1)


def decided(shares: tf.Tensor) -> tf.Tensor:
    """Drops the traces that a softmax always leaves, so that a sure choice is exact."""
    weights, softness = tf.split(tf.nn.relu(shares - _TRACE), [PICTURES, 1], -1)
    return tf.concat([weights / tf.reduce_sum(weights, -1, keepdims=True), softness], -1)


def blended(pictures: list[tf.Tensor], shares: tf.Tensor) -> tf.Tensor:
    *weights, softness = tf.split(shares, PICTURES + 1, -1)
    frame = tf.add_n([weight * picture for weight, picture in zip(weights, pictures, strict=True)])
    soft = tf.stop_gradient(frame)
    for _ in range(2):
        soft = tf.nn.avg_pool2d(tf.pad(soft, _RIM, "SYMMETRIC"), 3, 1, "VALID")
    return frame + softness * (soft - frame)


def lag(shares: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
    """By how much the mean time of each pixel's pictures lies before `time`."""
    planes = tf.split(shares, PICTURES + 1, -1)
    return time * tf.add_n(planes[0:8:2]) - (1 - time) * tf.add_n(planes[1:8:2])


@functools.cache
def trained_blend(device: str) -> Blend:
    with tf.device(device):
        return keras.saving.load_model(WEIGHTS, compile=False)


def _convolution(
    channels: int, filters: int, size: int = 3, gain: float = 1.0, **options: Any
) -> keras.layers.Conv2D:
    start = keras.initializers.VarianceScaling(2 * gain**2)
    options |= {"padding": "same", "data_format": "channels_last", "kernel_initializer": start}
    layer = keras.layers.Conv2D(filters, size, dtype="float32", **options)
    layer.build((None, None, None, channels))
    return layer
