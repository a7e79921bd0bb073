"""Particles, speckle and textures, which eddies of every size deform."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, integer
from tf_flowops._core.fields import pixel_grid
from tf_flowops.data._generated.arithmetic import mix, once, strengths
from tf_flowops.data._generated.paint import as_atlas, to_rgb
from tf_flowops.data._generated.textures import as_tiles
from tf_flowops.data._generator import Generator
from tf_flowops.data._random import ALGORITHM, Draws
from tf_flowops.functional import sample

_EACH = (1, 1, 1)
_CELLS = (160, 80, 40, 20, 10)  # of the octaves, in pixels
_FINE = 2  # the surface has this many texels to a pixel, so that reading between them is exact
_MARGIN = 16  # pixels of surface around the frame
_REACH = 9  # of a speck, in texels
_DRAWS = 64
_MOST_TEXELS = 2**31 // 8


class Deformed(NamedTuple):
    """RGB frames [N, H, W, 3] in [0, 1], and the exact flow [N, H, W, 2] from the first."""

    first: tf.Tensor
    second: tf.Tensor
    forward: tf.Tensor

    def example(self) -> tuple[Any, ...]:
        """`((first, second), flow, valid)`, as a data set yields it. Every pixel is valid."""
        return (self.first, self.second), self.forward, tf.ones(self.forward.shape[:-1], tf.bool)


class Eddies(Generator):
    """An endless supply of slight, smooth deformations, as in a seeded fluid or a strained sample.

    Args:
        size: the frames' (height, width).
        textures: RGB tiles [T, S, S, 3] in [0, 1]. The default is `texture_bank()`.
        motion: scales all motion.
        effects: scales the noise, and the share of particles that come and go.
    """

    def __init__(
        self,
        size: Spatial = (320, 448),
        *,
        textures: TensorLike | None = None,
        motion: float = 1.0,
        effects: float = 1.0,
    ) -> None:
        super().__init__(size)
        self.motion, self.effects = strengths(motion, effects)
        self._atlas = as_atlas(as_tiles(textures))

    def render(self, seed: TensorLike, batch_size: int = 1) -> Deformed:
        """The batch that belongs to `seed`, which is one integer or two."""
        most = _MOST_TEXELS // math.prod(self._surface_size())
        return self._compiled(seed, integer("batch_size", batch_size, 1, most))

    def _surface_size(self) -> list[int]:
        return [_FINE * (extent + 2 * _MARGIN) for extent in self.size]

    def _draw(self, seed: tf.Tensor, count: int) -> Deformed:  # type: ignore[override]
        seeds = iter(tf.unstack(tf.random.split(seed, 4, ALGORITHM)))
        draws = Draws(next(seeds), count, _DRAWS)

        def uniform(*shape: int) -> tf.Tensor:
            return tf.random.stateless_uniform([count, *shape], next(seeds), alg=ALGORITHM)

        nodes = uniform(len(_CELLS), *(extent // min(_CELLS) + 5 for extent in self.size), 2)
        flow = self.motion * _eddies(draws, 2 * nodes - 1, pixel_grid(*self.size))
        # The second frame shows the surface at rest, and the first shows where its pixels go.
        points = pixel_grid(*self.size) + tf.stack([flow, tf.zeros_like(flow)], 1)
        specks = self._specks(draws, uniform(*self._surface_size(), 1), points)
        frames = mix(draws.chance(0.6, (1, *_EACH)), specks, self._textured(draws, points))
        noise = self.effects * draws.log_uniform(0.002, 0.08, (1, *_EACH))
        frames += once(noise * draws.chance(0.75, (1, *_EACH))) * (uniform(2, *self.size, 1) - 0.5)
        frames = tf.round(tf.clip_by_value(frames, 0.0, 1.0) * 255) / 255
        return Deformed(frames[:, 0], frames[:, 1], flow)

    def _specks(self, draws: Draws, lots: tf.Tensor, points: tf.Tensor) -> tf.Tensor:
        """Gaussian spots, bright on dark or dark on bright. A few are in one frame only."""
        density = once(draws.log_uniform(0.015, 0.3, _EACH) / _FINE**2)
        rank = lots / density
        # The lowest lots are the specks, and their later digits say which frames have them.
        fate, lost = (
            tf.math.floormod(61 * rank, 1.0),
            self.effects * draws.uniform(-0.1, 0.1, _EACH),
        )
        is_in = tf.concat([fate >= lost, fate <= 1 - lost], -1)
        specks = tf.where(is_in & (rank < 1), 1 - 0.85 * rank, 0.0)
        specks = tf.transpose(specks, [0, 3, 1, 2])
        radius = _FINE * draws.log_uniform(0.5, 1.6, (1, *_EACH))
        taps = once(tf.exp(-tf.square(np.arange(-_REACH, _REACH + 1, dtype="f") / radius) / 2))
        for _ in range(2):
            rows = specks.shape[2] - 2 * _REACH
            blurred = sum(taps[..., k] * specks[:, :, k : k + rows] for k in range(2 * _REACH + 1))
            specks = once(tf.transpose(blurred, [0, 1, 3, 2]))
        specks = sample(
            tf.reshape(specks, [-1, *specks.shape[2:], 1]),
            tf.reshape(_FINE * (points + _MARGIN) - _REACH, [-1, *points.shape[2:]]),
            border="reflect",
            interpolation="bicubic",
        )
        specks = tf.reshape(specks, [*points.shape[:-1], 1])
        crowding = 1 + 2 * math.pi * density[:, None] * tf.square(radius) / 2
        specks = tf.minimum(specks * once(draws.uniform(0.6, 1.5, (1, *_EACH)) / crowding), 1.0)
        return mix(draws.chance(0.25, (1, *_EACH)), 0.9 - 0.8 * specks, specks)

    def _textured(self, draws: Draws, points: tf.Tensor) -> tf.Tensor:
        side, each = self._atlas.shape[2], (1, *_EACH)
        period = 2.0 * (side - 1)
        texels = points * once(draws.log_uniform(0.35, 0.9, each))
        texels += draws.uniform(0.0, period, (1, 1, 1, 2))
        texels = tf.abs(texels - period * tf.floor(texels / period + 0.5))
        top = tf.floor(draws.uniform(0.0, self._atlas.shape[1] / side, each)) * side
        texels += once(top) * [0.0, 1.0]
        read = sample(self._atlas, texels[None], border="clamp", interpolation="bicubic")[0]
        colours = to_rgb(tf.unstack(tf.cast(read, tf.float32), axis=-1))
        return draws.uniform(0.3, 0.6, each) + once(draws.log_uniform(0.3, 1.3, each)) * colours


def _eddies(draws: Draws, nodes: tf.Tensor, grid: tf.Tensor) -> tf.Tensor:
    """A drift, and octaves of noise from random `nodes` [N, octave, h, w, 2]."""
    count, cells = nodes.shape[0], np.array(_CELLS, np.float32)[:, None, None, None]
    points = grid / cells + draws.uniform(1.0, 2.0, (len(_CELLS), 1, 1, 2))
    octaves = sample(
        tf.reshape(nodes, [-1, *nodes.shape[2:]]),
        tf.reshape(points, [-1, *points.shape[2:]]),
        interpolation="bicubic",
    )
    shares = once((cells / max(_CELLS)) ** draws.uniform(0.5, 2.0, (1, *_EACH)))
    flow = tf.reduce_sum(shares * tf.reshape(octaves, [count, len(_CELLS), *grid.shape]), 1)
    flow = flow * draws.chance(0.93, _EACH) + 0.7 * draws.spread((1, 1, 2))
    return once(flow * once(draws.log_uniform(0.2, 6.0, _EACH)))
