"""The features of a frame at 1/4 and 1/8 of its size, and at any number of halvings beyond."""

from typing import Any

import tensorflow as tf

from tf_flowops._core.fields import size_of
from tf_flowops.models._blocks import Block, Chain
from tf_flowops.models.cascade._parts import layer, normed

FINE_CHANNELS, CHANNELS = 64, 128
_STEM_CHANNELS = 32
_LEAST_CONTRAST = 0.025  # keeps the noise of a plain frame from being taken for texture
_SAMPLE_STEP = 4


def standardised(frames: tf.Tensor) -> tf.Tensor:
    """Each frame without its mean colour and its contrast."""
    samples = frames[:, ::_SAMPLE_STEP, ::_SAMPLE_STEP]
    mean = tf.reduce_mean(samples, [1, 2], keepdims=True)
    variance = tf.reduce_mean(tf.square(samples - mean), [1, 2, 3], keepdims=True)
    return (frames - mean) / (tf.sqrt(variance + 1e-12) + _LEAST_CONTRAST)


def _in_blocks(frames: tf.Tensor) -> tf.Tensor:
    """`space_to_depth` by 2, for which XLA has a GPU kernel that takes twenty times as long."""
    height, width = size_of(frames)
    shape = [-1, height // 2, width // 2, 2 * frames.shape[-1]]
    return tf.concat([tf.reshape(frames[:, row::2], shape) for row in (0, 1)], -1)


class Residual(Block):
    def __init__(self, channels: int, dtype: Any) -> None:
        super().__init__(dtype)
        self.change = Chain(
            layer(channels, channels, activation="relu", dtype=dtype),
            layer(channels, channels, gain=0.3, dtype=dtype),
        )

    def call(self, features: tf.Tensor) -> tf.Tensor:
        return features + self.change(normed(features))


class Stage(Block):
    """Halves the size, rounding up."""

    def __init__(self, channels: int, filters: int, blocks: int, dtype: Any) -> None:
        super().__init__(dtype)
        self.halve = layer(channels, filters, 4, gain=0.7, strides=2, dtype=dtype)
        self.blocks = Chain(*(Residual(filters, dtype) for _ in range(blocks)))

    def call(self, features: tf.Tensor) -> tf.Tensor:
        odd = [extent % 2 for extent in size_of(features)]
        if not all(isinstance(rest, int) and not rest for rest in odd):
            channels = features.shape[-1]
            features = tf.pad(features, [(0, 0), (0, odd[0]), (0, odd[1]), (0, 0)], "SYMMETRIC")
            features.set_shape([None, None, None, channels])
        return self.blocks(self.halve(features))


class Encoder(Block):
    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype)
        self.stem = Chain(
            layer(16, _STEM_CHANNELS, activation="relu", dtype=dtype),
            layer(_STEM_CHANNELS, _STEM_CHANNELS, activation="relu", dtype=dtype),
        )
        self.to_quarter = Stage(_STEM_CHANNELS, FINE_CHANNELS, 2, dtype)
        self.to_eighth = Stage(FINE_CHANNELS, CHANNELS, 2, dtype)
        self.to_coarser = Stage(CHANNELS, CHANNELS, 1, dtype)

    def call(self, frames: tf.Tensor) -> list[tf.Tensor]:
        """Normed features at 1/4 and at 1/8, of frames whose sides are multiples of 8."""
        aligned_frames = tf.pad(tf.cast(frames, self.compute_dtype), [(0, 0)] * 3 + [(0, 1)])
        quarter = normed(self.to_quarter(self.stem(_in_blocks(aligned_frames))))
        return [quarter, normed(self.to_eighth(quarter))]

    def coarser(self, features: tf.Tensor) -> tf.Tensor:
        return normed(self.to_coarser(features))
