"""What a real camera adds to frames [N, T, H, W, 3]: blur, veils, changing light and noise."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.fields import length, pixel_grid, size_of
from tf_flowops.data._generated.arithmetic import centred_grid, mix, once
from tf_flowops.data._generated.layout import SCENE
from tf_flowops.data._random import ALGORITHM, Draws
from tf_flowops.functional import sample

_DRAWS = 80
_TAPS = 8
_PARTS = 3  # A first pass draws one part of a streak, and a second repeats it.
# With fewer taps than one in two pixels, a streak would fall apart into copies.
LONGEST_STREAK = 2.0 * _TAPS * _PARTS
_VEIL_CELL = 16
# Opposite times have opposite points, so that blur never shifts the picture.
_DISC = np.array([[1, 0], [0, -1], [-0.4, 0.4], [0.4, 0.4]], np.float32)[:, None, None]
_DISC = np.concatenate([_DISC, -_DISC[::-1]])


def blur(frames: tf.Tensor, streak: tf.Tensor, defocus: tf.Tensor) -> tf.Tensor:
    """Smears each pixel along its `streak` [N, 2, H, W, 2], and over a radius of `defocus`."""
    streak *= LONGEST_STREAK / tf.maximum(length(streak), LONGEST_STREAK)[..., None]
    images, streak, defocus = (
        tf.reshape(part, [-1, *part.shape[2:]]) for part in (frames, streak, defocus[..., None])
    )
    for offsets in (
        _times(_TAPS) / _PARTS * streak[:, None] + _DISC * defocus[:, None],
        _times(_PARTS) * streak[:, None],
    ):
        coords = pixel_grid(*size_of(frames)) + offsets
        images = tf.reduce_mean(sample(images, coords, border="clamp"), 1)
    return tf.reshape(images, frames.shape)


def _times(count: int) -> np.ndarray:
    """The middles of `count` equal parts of an exposure from -0.5 to 0.5."""
    return ((np.arange(count, dtype=np.float32) + 0.5) / count - 0.5)[:, None, None, None]


def record(
    seed: tf.Tensor, frames: tf.Tensor, times: tf.Tensor, effects: float, blank: Any = 0.0
) -> tf.Tensor:
    """What a sensor stores of frames at `times` [T]. Scenes that are `blank` get a plain colour."""
    scene_seed, noise_seed = tf.unstack(tf.random.split(seed, alg=ALGORITHM))
    draws = Draws(scene_seed, frames.shape[0], _DRAWS)
    x, y = centred_grid(size_of(frames))
    angle = math.pi / 2 * times[:, None, None, None]

    def changing(channels: int = 1) -> tf.Tensor:
        """As `spread`, and smooth in time. Times 0 and 1 get independent numbers."""
        start, end = (draws.spread((1, 1, 1, channels)) for _ in range(2))
        return once(start * tf.cos(angle) + end * tf.sin(angle))

    frames = _veiled(draws, frames, x, y, changing, effects)
    return _exposed(draws, frames, x, y, changing, blank, effects, noise_seed)


def _veiled(
    draws: Draws, frames: tf.Tensor, x: tf.Tensor, y: tf.Tensor, changing: Any, effects: float
) -> tf.Tensor:
    """Lays another scene over some, still or moving: sharp as a reflection, or soft as fog."""
    other = tf.reduce_mean(tf.roll(frames, 1, axis=0)[:, :, ::-1, ::-1], -1, keepdims=True)
    other = mix(draws.chance(0.5, SCENE), other[:, :1], other)
    cells = tf.nn.avg_pool2d(tf.reshape(other, [-1, *other.shape[2:]]), *[_VEIL_CELL] * 2, "SAME")
    # Otherwise XLA would fold the tiled copies into one large constant.
    coords = once((pixel_grid(*size_of(frames)) + 0.5) / _VEIL_CELL - 0.5)
    fog = sample(cells, tf.tile(coords[None], [cells.shape[0], 1, 1, 1]), border="clamp")
    foggy = draws.chance(0.6, SCENE)
    other = mix(foggy, tf.reshape(fog, other.shape), other) + draws.uniform(0.0, 0.25, SCENE)

    phase = sum(draws.uniform(-5.0, 5.0, SCENE) * axis[..., None] for axis in (x, y))
    # Smoke comes and goes. It teaches that what has no match need not have left the frame.
    smoky = draws.chance(0.06 * effects, SCENE)
    phase = mix(smoky, phase / 2 + 1.5 * changing(), phase) + draws.angle(SCENE)
    patch = tf.clip_by_value(0.6 + tf.sin(phase), 0.0, 1.0)
    haze = effects * draws.chance(0.25, SCENE) * draws.uniform(0.03, 0.45, SCENE)
    smoke = tf.clip_by_value(0.65 + 0.4 * changing(), 0.0, 1.0)
    return mix(mix(smoky, smoke, haze * (0.5 + 0.5 * foggy)) * patch, other, frames)


def _filtered(frames: tf.Tensor, side: tf.Tensor) -> tf.Tensor:
    """Softened, or for a negative `side` sharpened, as a camera's processor does."""
    frames = tf.pad(frames, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], "SYMMETRIC")
    frames = mix(2 * side, (frames[:, :, :-2] + frames[:, :, 2:]) / 2, frames[:, :, 1:-1])
    return mix(2 * side, (frames[..., :-2, :] + frames[..., 2:, :]) / 2, frames[..., 1:-1, :])


def _exposed(
    draws: Draws,
    frames: tf.Tensor,
    x: tf.Tensor,
    y: tf.Tensor,
    changing: Any,
    blank: Any,
    effects: float,
    seed: tf.Tensor,
) -> tf.Tensor:
    """Lights and records frames whose pixels lie at (x, y). Most get 8 bits."""

    def strength(probability: float, most: float) -> tf.Tensor:
        return effects * draws.chance(probability, SCENE) * draws.uniform(0.0, most, SCENE)

    def patches() -> tf.Tensor:
        """Smooth, from -1 to 1, and a little different in each frame."""
        across, down = (
            3 * draws.spread(SCENE) * axis[..., None] + draws.angle(SCENE) + 0.3 * changing()
            for axis in (x, y)
        )
        return tf.sin(across + tf.sin(down)) * tf.cos(down)

    frames = mix(strength(0.15, 0.35) * (1 + patches()), draws.uniform(0.3, 0.9, SCENE), frames)
    flicker = changing() + 0.3 * changing(3)
    frames *= tf.exp(strength(0.35, 0.08) * flicker + strength(0.3, 0.4) * patches())
    gain = once(tf.exp(0.17 * draws.spread(SCENE) - 0.08))
    frames = tf.clip_by_value(gain * frames, 1e-4, 1.0) ** once(draws.log_uniform(0.75, 1.5, SCENE))

    frames = mix(draws.chance(0.15, SCENE), tf.reduce_mean(frames, -1, keepdims=True), frames)
    faint = draws.chance(0.17 * effects, SCENE)
    contrast = once((1 - blank) * mix(faint, draws.log_uniform(0.1, 1.0, SCENE), 1.0))
    frames = mix(contrast, frames, draws.uniform(0.0, 0.9, SCENE))

    # Half of the grain is common to R, G and B.
    grain = tf.random.stateless_uniform([*frames.shape[:-1], 4], seed, -1.0, 1.0, alg=ALGORITHM)
    noise = effects * draws.chance(0.7, SCENE) * draws.log_uniform(0.002, 0.03, SCENE)
    noise = once(noise * tf.sqrt(contrast + blank))
    frames += noise * (grain[..., :3] + grain[..., 3:])
    frames = _filtered(
        once(frames), effects * draws.chance(0.5, SCENE) * draws.uniform(-0.15, 0.25, SCENE)
    )
    levels = mix(faint * draws.chance(0.3, SCENE), 65535.0, 255.0)
    return tf.round(tf.clip_by_value(frames, 0.0, 1.0) * levels) / levels
