"""The features of a frame at 1/4 and 1/8 of its size, and at any number of halvings beyond."""

import itertools
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_flowops._core.fields import size_of
from tf_flowops.models._blocks import Block, Chain
from tf_flowops.models.cascade._design import CascadeDesign
from tf_flowops.models.cascade._parts import FINE_CELL, layer, normed

_SAMPLE_STEP = 4
_PATCH_CHANNELS = 32
_MOST_DEVIATIONS = 40  # a speck on a plain frame may lie between the samples


def standardised(frames: tf.Tensor, least_contrast: float) -> tf.Tensor:
    """Each frame without its mean colour and its contrast."""
    samples = frames[:, ::_SAMPLE_STEP, ::_SAMPLE_STEP]
    mean = tf.reduce_mean(samples, [1, 2], keepdims=True)
    variance = tf.reduce_mean(tf.square(samples - mean), [1, 2, 3], keepdims=True)
    frames = (frames - mean) / (tf.sqrt(variance + 1e-12) + least_contrast)
    return tf.clip_by_value(frames, -_MOST_DEVIATIONS, _MOST_DEVIATIONS)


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

    def quieten(self) -> None:
        kernel = self.change.steps[-1].kernel
        kernel.assign(kernel / 16)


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


class Stem(Chain):
    """Convolutions at 1/2."""

    def __init__(self, channels: Sequence[int], dtype: Any) -> None:
        widths = itertools.pairwise([16, *channels])
        super().__init__(*(layer(*both, activation="relu", dtype=dtype) for both in widths))

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        aligned_frames = tf.pad(frames, [(0, 0)] * 3 + [(0, 1)])
        return super().call(_in_blocks(aligned_frames))


class Patches(Block):
    """Goes straight to 1/4, from overlapping patches of 8 x 12 pixels."""

    def __init__(self, filters: int, blocks: int, dtype: Any) -> None:
        super().__init__(dtype)
        options = {"strides": (FINE_CELL, 1), "activation": "relu", "dtype": dtype}
        self.read = Chain(
            layer(3 * FINE_CELL, _PATCH_CHANNELS, (2 * FINE_CELL, 3), **options),
            layer(_PATCH_CHANNELS, filters, 1, gain=0.7, dtype=dtype),
        )
        self.blocks = Chain(*(Residual(filters, dtype) for _ in range(blocks)))

    def call(self, frames: tf.Tensor) -> tf.Tensor:
        # Taking a cell's width of pixels as channels moves no data.
        height, width = size_of(frames)
        runs = tf.reshape(frames, [-1, height, width // FINE_CELL, 3 * FINE_CELL])
        return self.blocks(self.read(runs))


class Encoder(Block):
    def __init__(self, design: CascadeDesign, dtype: Any) -> None:
        super().__init__(dtype)
        fine, middle, coarse = design.channels
        self.stem = Stem(design.stem, dtype) if design.stem else None
        if design.stem:
            self.to_quarter = Stage(design.stem[-1], fine, design.blocks[0], dtype)
        else:
            self.to_quarter = Patches(fine, design.blocks[0], dtype)
        self.to_eighth = Stage(fine, middle, design.blocks[1], dtype)
        self.to_coarser = Stage(coarse, coarse, design.blocks[2], dtype)
        self.to_sixteenth = (
            None if middle == coarse else Stage(middle, coarse, design.blocks[2], dtype)
        )

    def call(self, frames: tf.Tensor) -> list[tf.Tensor]:
        """Normed features at 1/4 and at 1/8, of frames whose sides are multiples of 8."""
        frames = tf.cast(frames, self.compute_dtype)
        quarter = normed(self.to_quarter(self.stem(frames) if self.stem else frames))
        return [quarter, normed(self.to_eighth(quarter))]

    def coarser(self, features: tf.Tensor, depth: int) -> tf.Tensor:
        """The features of the level above that at `depth`."""
        stage = self.to_coarser if depth or not self.to_sixteenth else self.to_sixteenth
        return normed(stage(features))
