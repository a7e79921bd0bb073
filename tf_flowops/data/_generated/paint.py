"""The layers' colours. They are worked on as brightness and two axes of hue."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from tf_flowops.data._generated.arithmetic import mix, once, turn
from tf_flowops.data._generated.layout import SCENE, Layout
from tf_flowops.data._generated.textures import levelled
from tf_flowops.data._random import Draws
from tf_flowops.functional import sample

# The RGB of brightness, of red against green, and of blue against yellow.
_AXES = np.array([[1, 1, 1], [0.7, -0.7, 0], [-0.4, -0.4, 0.8]], np.float32)


def as_atlas(tiles: np.ndarray) -> tf.Tensor:
    """RGB tiles as one tall image [1, T·S, S, 3]."""
    # Rendering is bound by memory, and 11 bits are plenty for a texture.
    atlas = np.empty(tiles.shape, np.float16)

    def convert(tile: np.ndarray, painted: np.ndarray) -> None:
        painted[:] = (levelled(tile).reshape(-1, 3) @ np.linalg.inv(_AXES)).reshape(tile.shape)

    with ThreadPoolExecutor() as pool:
        list(pool.map(convert, tiles, atlas))
    return tf.constant(atlas.reshape(1, -1, *tiles.shape[2:]))


def to_rgb(channels: list[tf.Tensor]) -> tf.Tensor:
    return sum(channel[..., None] * axis for channel, axis in zip(channels, _AXES, strict=True))


def paint(
    draws: Draws, layout: Layout, atlas: tf.Tensor, x: tf.Tensor, y: tf.Tensor, unit: float
) -> list[tf.Tensor]:
    """The three channels of each layer at local (x, y). A half-diagonal is `unit` pixels."""
    each = layout.each
    # Objects that look like the background teach that motion can end where colour does not.
    hidden = draws.chance(draws.uniform(-0.3, 0.45, SCENE), each) > 0

    def look(value: tf.Tensor) -> tf.Tensor:
        return tf.where(hidden, value[:, :1], value)

    plain = draws.chance(draws.uniform(-0.05, 0.5, SCENE) + 0.25 * layout.close, each)
    plain *= 1 - layout.fluid
    coarse = mix(plain, draws.log_uniform(0.004, 0.2, each), draws.log_uniform(0.45, 1.5, each))
    fine = draws.chance(0.6, each) * draws.log_uniform(0.1, 0.7, each) * coarse
    # A layer that is very near or out of focus has no fine detail.
    enlarged = draws.chance(draws.uniform(-0.1, 0.35, SCENE) + 0.2 * layout.close, each)
    zoom = look(mix(enlarged, draws.log_uniform(0.15, 0.6, each), 1.0))
    # The texture of the ground or a wall grows as it comes nearer.
    nearness = 1 + once(layout.plane * draws.uniform(0.0, 3.0, each)) * tf.maximum(y, 0.0)
    textures = [
        once(look(contrast * draws.sign(each)))[..., None]
        * _texture(
            draws,
            atlas,
            tile=look(draws.uniform(0.0, 1.0, each)),
            step=look(draws.log_uniform(*steps, each)) * zoom * layout.radius * unit,
            x=x / nearness,
            y=y / nearness,
        )
        for contrast, steps in ((coarse, (0.25, 1.3)), (fine, (0.6, 1.3)))
    ]
    brightness, *hue = (textures[0][..., c] + textures[1][..., c] for c in range(3))

    variety, saturation = draws.uniform(0.2, 1.0, SCENE), draws.uniform(0.1, 1.3, SCENE)
    level = draws.uniform(0.3, 0.6, SCENE) + look(0.18 * variety * draws.spread(each))
    level, slope_x, slope_y = once((level, 0.06 * draws.spread(each), 0.06 * draws.spread(each)))
    shading = slope_x * x + slope_y * y + _facets(draws, layout, x, y, unit)
    channels = [brightness + level + shading]
    for part in turn(hue[0], hue[1], look(draws.angle(each))):
        base = 0.05 * draws.spread(SCENE) + look(0.13 * variety * draws.spread(each))
        base, tint = once((base, look(0.3 * draws.spread(each))))
        channels.append(saturation * (base + part + tint * brightness))
    return channels


def _facets(draws: Draws, layout: Layout, x: tf.Tensor, y: tf.Tensor, unit: float) -> tf.Tensor:
    """Steps in brightness across straight lines, as between a box's faces or at a soft shadow."""
    each, steps = layout.each, 0.0
    faceted = draws.chance(0.35, each)
    for _ in range(2):
        width = 1 + 60 * draws.uniform(0.0, 1.0, each) ** 6
        normal_x, normal_y = turn(layout.radius * unit / width, 0.0, draws.angle(each))
        offset = draws.uniform(-0.6, 0.6, each) * layout.radius * unit / width
        height = faceted * 0.08 * draws.spread(each)
        normal_x, normal_y, offset, height = once((normal_x, normal_y, offset, height))
        steps += height * tf.clip_by_value(normal_x * x + normal_y * y + offset, -0.5, 0.5)
    return steps


def _texture(
    draws: Draws, atlas: tf.Tensor, tile: tf.Tensor, step: tf.Tensor, x: tf.Tensor, y: tf.Tensor
) -> tf.Tensor:
    """A tile, chosen by a number in [0, 1) and mirrored endlessly, at `step` texels to a unit."""
    each, size, count = tile.shape[1:], atlas.shape[2], atlas.shape[1] // atlas.shape[2]
    period, stretch = 2.0 * (size - 1), tf.exp(0.15 * draws.spread(each))
    x, y = turn(x, y, draws.angle(each) * draws.chance(0.5, each))
    step_x, step_y, top = once((step * stretch, step, tf.floor(tile * count) * size))
    x, y = (axis + draws.uniform(0.0, period, each) for axis in (x * step_x, y * step_y))
    x, y = (tf.abs(axis - period * tf.floor(axis / period + 0.5)) for axis in (x, y))
    texels = sample(atlas, tf.stack([x, y + top], axis=-1)[None], border="clamp")[0]
    return tf.cast(texels, tf.float32)
