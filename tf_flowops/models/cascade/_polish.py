"""Corrects a flow by hundredths of a pixel, from the frames' own pixels.

Features at 1/4 of the size leave a bias, and miss small eddies. The polish works out the steps
that a classical method would take, and a small network only says how far to trust each.
"""

import math
from typing import Any

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.fields import rimmed
from tf_flowops.losses import Prediction
from tf_flowops.models._blocks import Block, Chain, join
from tf_flowops.models.cascade._level import Refined
from tf_flowops.models.cascade._parts import FINE_CELL, layer

# Unequal, so that colours of one mean differ.
_LUMA = (0.299, 0.587, 0.114)
_MOST_CHANNELS = 32
_SIGNS = 24
# These two are squares of a difference between standardised greys.
_FAINT, _ROUNDING = 1e-5, 1e-10
_SLIGHT = 0.125  # in cells
_MOST_BIAS = 0.07  # in pixels


def grey(frames: tf.Tensor) -> tf.Tensor:
    return sum(weight * frames[..., c : c + 1] for c, weight in enumerate(_LUMA))


class Polish(Block):
    """Weighs Lucas and Kanade's step in two windows, smoothing, a bias's removal, and stopping."""

    def __init__(self, state_channels: int, rounds: int, dtype: Any) -> None:
        super().__init__(dtype)
        self.rounds, channels = rounds, min(state_channels, _MOST_CHANNELS)
        self.judge = Chain(
            layer(state_channels + _SIGNS, channels, 1, activation="relu", dtype=dtype),
            layer(channels, channels, activation="relu", dtype=dtype),
            layer(channels, 8, 1, gain=0.05, dtype=dtype),  # five shares, and the mixture's changes
        )

    def correct(self, refined: Refined, greys: tf.Tensor) -> list[Prediction]:
        """The finest level's last update after each round, with a third number in its mixture.

        `greys` holds the first frames and then the second ones. Equal frames give exactly zero.
        """
        first, second = tf.split(tf.stop_gradient(greys), 2)
        unmoved = _cell_means(tf.square(second - first)[..., 0])
        differ = tf.cast(tf.reduce_max(unmoved, [1, 2]) > _ROUNDING, tf.float32)[
            :, None, None, None
        ]
        flow, mixture = refined.updates[-1]
        mixture, rounds = tf.pad(mixture, [(0, 0)] * 3 + [(0, 1)]), []
        for _ in range(self.rounds):
            fixed, mask = map(tf.stop_gradient, (flow, refined.mask))
            terms = _terms(first, second, functional.convex_upsample(fixed, mask, FINE_CELL))
            cells = tf.stack([*map(_cell_means, terms), unmoved], -1)
            change, outputs = self._change(fixed, cells, refined.state)
            rounds.append(Prediction((flow + change) * differ, mixture + outputs[..., 5:]))
            # Judged by a later round's error, a round would learn to overshoot.
            flow += tf.stop_gradient(change)
        return rounds

    def _change(
        self, flow: tf.Tensor, cells: tf.Tensor, state: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        near = _blurred(cells)
        wide = _blurred(_blurred(_blurred(near)))
        (near_step, near_signs), (wide_step, wide_signs) = map(_lucas_kanade, (near, wide))
        smoothing = _blurred(_blurred(flow)) - flow
        speed = _size(flow) / _SLIGHT
        signs = tf.tanh(tf.concat([16 * tf.abs(smoothing), 2 * _size(smoothing), speed], -1))
        outputs = tf.cast(self.judge(join(state, *near_signs, *wide_signs, signs)), tf.float32)
        trust = 1.1 * tf.sigmoid(2 * outputs[..., :3] - 1.5)
        steps = near_step, wide_step, smoothing
        change = sum(trust[..., k : k + 1] * step for k, step in enumerate(steps))
        # Reading between pixels draws the estimate towards half pixels.
        phase = 2 * math.pi * FINE_CELL * tf.stop_gradient(flow + change)
        change -= tf.sigmoid(2 * outputs[..., 4:5] - 1) * _MOST_BIAS / FINE_CELL * tf.sin(phase)
        stopping = -flow / (1 + tf.square(speed))
        return change + tf.sigmoid(2 * outputs[..., 3:4] - 4) * (stopping - change), outputs


def _terms(first: tf.Tensor, second: tf.Tensor, flow: tf.Tensor) -> list[tf.Tensor]:
    """Each pixel's slopes x and y, its residual r, and their products."""
    warped = functional.backward_warp(second, flow, border="clamp", interpolation="bicubic")
    both = tf.pad((first + warped)[..., 0] / 4, [(0, 0), (1, 1), (1, 1)], "SYMMETRIC")
    x, y = both[:, 1:-1, 2:] - both[:, 1:-1, :-2], both[:, 2:, 1:-1] - both[:, :-2, 1:-1]
    r = (warped - first)[..., 0]
    return [x * x, x * y, y * y, x * r, y * r, r * r, x, y, r]


def _cell_means(term: tf.Tensor) -> tf.Tensor:
    rows: tf.Tensor = sum(term[:, k::FINE_CELL] for k in range(FINE_CELL))
    return sum(rows[:, :, k::FINE_CELL] for k in range(FINE_CELL)) / FINE_CELL**2


def _blurred(cells: tf.Tensor) -> tf.Tensor:
    cells = rimmed(cells)
    cells = cells[:, :-2] + 2 * cells[:, 1:-1] + cells[:, 2:]
    return (cells[:, :, :-2] + 2 * cells[:, :, 1:-1] + cells[:, :, 2:]) / 16


def _size(vectors: tf.Tensor) -> tf.Tensor:
    return tf.abs(vectors[..., :1]) + tf.abs(vectors[..., 1:])


def _lucas_kanade(window: tf.Tensor) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """The step in cells, of at most a pixel, and ten signs of how far to trust it."""
    xx, xy, yy, xr, yr, rr, x, y, r, unmoved = tf.split(window, 10, -1)
    # Without their means, a change of light does no harm.
    xx, yy, rr = (tf.nn.relu(square - tf.square(a)) for square, a in ((xx, x), (yy, y), (rr, r)))
    xy, xr, yr = xy - x * y, xr - x * r, yr - y * r
    damping = _FAINT + 0.05 * rr + 0.01 * (xx + yy)
    xx, yy = xx + damping, yy + damping
    determinant = tf.maximum(xx * yy - xy * xy, tf.square(damping))
    dx, dy = (tf.tanh(each / determinant) for each in (xy * yr - yy * xr, xy * xr - xx * yr))
    left = tf.nn.relu(rr + dx * xr + dy * yr)
    powers = tf.concat([xx + yy, determinant / (xx + yy), rr, left, unmoved], -1)
    step = tf.concat([dx, dy], -1)
    sizes = tf.tanh(tf.concat([4 * step, 8 * tf.abs(step), _size(step)], -1))
    return step / FINE_CELL, [tf.math.log(powers + _FAINT) / 4 + 1.5, sizes]
