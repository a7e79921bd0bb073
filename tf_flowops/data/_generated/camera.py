"""What a real camera adds to frames [N, 2, H, W, 3]: blur, changing light, haze and noise."""

import numpy as np
import tensorflow as tf

from tf_flowops._core.fields import length, pixel_grid, size_of
from tf_flowops.data._generated.arithmetic import mix, once
from tf_flowops.data._generated.layout import SCENE
from tf_flowops.data._random import ALGORITHM, Draws
from tf_flowops.functional import sample

_EACH_FRAME = (2, 1, 1, 1)
_TAPS = 8
# With fewer taps than one in two pixels, a streak would fall apart into copies.
LONGEST_STREAK = 2.0 * _TAPS
_TIMES = np.linspace(-0.5, 0.5, _TAPS, dtype=np.float32)[:, None, None, None]
# Opposite times have opposite points, so that blur never shifts the picture.
_DISC = np.array([[1, 0], [0, -1], [-0.4, 0.4], [0.4, 0.4]], np.float32)[:, None, None]
_DISC = np.concatenate([_DISC, -_DISC[::-1]])


def blur(frames: tf.Tensor, streak: tf.Tensor, defocus: tf.Tensor) -> tf.Tensor:
    """Smears each pixel along its `streak` [N, 2, H, W, 2], and over a radius of `defocus`."""
    streak *= LONGEST_STREAK / tf.maximum(length(streak), LONGEST_STREAK)[..., None]
    images, streak, defocus = (
        tf.reshape(part, [-1, *part.shape[2:]]) for part in (frames, streak, defocus[..., None])
    )
    coords = pixel_grid(*size_of(frames)) + _TIMES * streak[:, None] + _DISC * defocus[:, None]
    return tf.reshape(tf.reduce_mean(sample(images, coords, border="clamp"), 1), frames.shape)


def expose(
    draws: Draws, frames: tf.Tensor, x: tf.Tensor, y: tf.Tensor, effects: float, seed: tf.Tensor
) -> tf.Tensor:
    """Lights and records frames whose pixels lie at (x, y), in 8 bits."""

    def strength(probability: float, most: float) -> tf.Tensor:
        return effects * draws.chance(probability, SCENE) * draws.uniform(0.0, most, SCENE)

    def patches() -> tf.Tensor:
        """Smooth, from -1 to 1, and a little different in the two frames."""
        across, down = (
            3 * draws.spread(SCENE) * axis[..., None]
            + draws.angle(SCENE)
            + 0.3 * draws.spread(_EACH_FRAME)
            for axis in (x, y)
        )
        return tf.sin(across + tf.sin(down)) * tf.cos(down)

    frames = mix(strength(0.15, 0.35) * (1 + patches()), draws.uniform(0.3, 0.9, SCENE), frames)
    flicker = draws.spread(_EACH_FRAME) + 0.3 * draws.spread((2, 1, 1, 3))
    frames *= tf.exp(strength(0.35, 0.08) * flicker + strength(0.3, 0.4) * patches())
    gain = once(tf.exp(0.17 * draws.spread(SCENE) - 0.08))
    frames = tf.clip_by_value(gain * frames, 1e-4, 1.0) ** once(draws.log_uniform(0.75, 1.5, SCENE))

    # Half of the grain is common to R, G and B.
    grain = tf.random.stateless_uniform([*frames.shape[:-1], 4], seed, -1.0, 1.0, alg=ALGORITHM)
    noise = effects * draws.chance(0.7, SCENE) * draws.log_uniform(0.002, 0.03, SCENE)
    frames += noise * (grain[..., :3] + grain[..., 3:])
    return tf.round(tf.clip_by_value(frames, 0.0, 1.0) * 255) / 255
