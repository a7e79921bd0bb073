"""The small network that blends the candidates for an in-between frame."""

import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_flowops._core.fields import size_of
from tf_flowops._core.registry import register
from tf_flowops.clips._candidates import CLUES, Candidates, Pair, candidates
from tf_flowops.clips._sums import softened

WEIGHTS = Path(__file__).with_name("blend.keras")
_WIDTHS = (16, 24, 32, 48, 48, 48)  # from the frames' size down to 1/32
# Untrained, it takes each frame along its own best matches, and softens nothing.
_START = (0, -2.5, -2.5, -2.5, -2.5, 0, -2.5, -2.5, -3, -3)
_SUREST, _TRACE, _FIRMNESS = 35.0, 0.02, 20.0


class Shares(NamedTuple):
    """Each is [N, H, W, 1]. Kept apart, they need no sums over a short axis, which are slow."""

    weights: list[tf.Tensor]  # of the pictures
    softness: tf.Tensor

    def decided(self) -> "Shares":
        """Without the traces that a softmax always leaves, so that a sure choice is exact."""
        weights, softness = tf.nest.map_structure(
            lambda share: tf.minimum(share, 3 * tf.nn.relu(share - _TRACE)), self
        )
        # What is probably a caption is wholly one, since its sharp edges show any admixture.
        weights[-1] *= tf.exp(_FIRMNESS * tf.nn.relu(weights[-1] - 0.5))
        return Shares(_normalised(weights), softness)

    def blended(self, pictures: list[tf.Tensor]) -> tf.Tensor:
        frame = tf.add_n([weight * x for weight, x in zip(self.weights, pictures, strict=True)])
        return frame + self.softness * (softened(tf.stop_gradient(frame)) - frame)

    def lag(self, time: tf.Tensor) -> tf.Tensor:
        """By how much the mean time of each pixel's pictures lies before `time`."""
        return time * tf.add_n(self.weights[0:8:2]) - (1 - time) * tf.add_n(self.weights[1:8:2])


@register
class Blend(keras.Model):
    """A U-Net that reads the clues. It weighs the candidates, and softens where all are wrong.

    Its inputs are a `Pair`'s six tensors and the times [N], and its output is the frames. Since it
    only takes weighted means, it cannot invent a colour.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        steps = list(itertools.pairwise(_WIDTHS))
        convolution = functools.partial(_convolution, self.dtype_policy)
        self.stem = convolution(CLUES, _WIDTHS[0], 1)
        self.shrinks = [convolution(fine, coarse, 2, strides=2) for fine, coarse in steps]
        self.downward = [convolution(coarse, coarse) for _, coarse in steps]
        self.narrows = [convolution(coarse, fine, 1, gain=0.5) for fine, coarse in steps]
        self.upward = [convolution(coarse, coarse) for _, coarse in steps]
        self.head = convolution(_WIDTHS[0], _WIDTHS[0], gain=0.05)
        self.built = True

    def call(self, inputs: Any) -> tf.Tensor:
        *pair, time = inputs
        time = tf.reshape(time, [-1, 1, 1, 1])
        found = candidates(Pair(*pair), time)
        return self.shares(found, time).blended(found.pictures)

    def shares(self, found: Candidates, time: tf.Tensor) -> Shares:
        clues = _joined([tf.cast(clue, self.compute_dtype) for clue in found.clues])
        levels = [tf.nn.relu(self.stem(clues))]
        for shrink, layer in zip(self.shrinks, self.downward, strict=True):
            levels.append(tf.nn.relu(layer(tf.nn.relu(shrink(levels[-1])))))
        features = levels.pop()
        for layer, narrow in zip(self.upward[::-1], self.narrows[::-1], strict=True):
            finer, coarse = levels.pop(), narrow(features + tf.nn.relu(layer(features)))
            height, width = size_of(finer)
            doubled = tf.nn.depth_to_space(tf.tile(coarse, [1, 1, 1, 4]), 2)
            features = tf.nn.relu(finer + doubled[:, :height, :width])
        # The head has spare channels, since a GPU is quicker with sixteen.
        planes = tf.unstack(
            tf.transpose(self.head(features), [3, 0, 1, 2])[: len(_START), ..., None]
        )
        *logits, doubt = (tf.cast(x, tf.float32) + y for x, y in zip(planes, _START, strict=True))
        weights = [
            prior * tf.exp(tf.clip_by_value(logit, -_SUREST, _SUREST))
            for prior, logit in zip(found.priors, logits, strict=True)
        ]
        return Shares(_normalised(weights), 4 * time * (1 - time) * tf.sigmoid(doubt))


@functools.cache
def trained_blend(device: str, half: bool) -> Blend:
    with tf.device(device):
        blend = Blend(dtype="mixed_float16" if half else "float32")
        blend.load_weights(WEIGHTS)
    return blend


def _normalised(weights: list[tf.Tensor]) -> list[tf.Tensor]:
    total = tf.add_n(weights)
    return [weight / total for weight in weights]


def _joined(planes: list[tf.Tensor]) -> tf.Tensor:
    """A CPU would concatenate them value by value."""
    return tf.transpose(tf.stack([tf.squeeze(plane, -1) for plane in planes], 1), [0, 2, 3, 1])


def _convolution(
    dtype: Any, channels: int, filters: int, size: int = 3, gain: float = 1.0, **options: Any
) -> keras.layers.Conv2D:
    start = keras.initializers.VarianceScaling(2 * gain**2)
    options |= {"padding": "same", "data_format": "channels_last", "kernel_initializer": start}
    layer = keras.layers.Conv2D(filters, size, dtype=dtype, **options)
    layer.build((None, None, None, channels))
    return layer
