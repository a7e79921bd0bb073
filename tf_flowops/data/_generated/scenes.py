"""Renders batches of pairs from a seed."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, integer
from tf_flowops._core.fields import length
from tf_flowops.data._generated import camera, shapes
from tf_flowops.data._generated.arithmetic import centred_grid, mix, once, strengths
from tf_flowops.data._generated.layout import SCENE, Layout, draw_layout
from tf_flowops.data._generated.motion import Motion, draw_motion
from tf_flowops.data._generated.paint import as_atlas, paint, to_rgb
from tf_flowops.data._generated.textures import as_tiles
from tf_flowops.data._generator import Generator
from tf_flowops.data._random import ALGORITHM, Draws

_DRAWS_PER_LAYER = 340
# A layer's pixels are held with up to three channels, and counted in int32.
_MOST_LAYER_PIXELS = 2**31 // 3


class Rendered(NamedTuple):
    """RGB frames [N, H, W, 3] in [0, 1], and the exact flow [N, H, W, 2] from each to the other."""

    first: tf.Tensor
    second: tf.Tensor
    forward: tf.Tensor
    backward: tf.Tensor

    def example(self) -> tuple[Any, ...]:
        """`((first, second), flow, valid)`, as a data set yields it. Every pixel is valid."""
        return (self.first, self.second), self.forward, tf.ones(self.forward.shape[:-1], tf.bool)


class Scenes(Generator):
    """An endless supply of training pairs: textured shapes that move over a background.

    Three in five scenes move freely, one is a stereo pair, and one drives along the camera's axis.
    A few of the first kind are a fluid, or a still and plain colour.

    Args:
        size: the frames' (height, width).
        textures: RGB tiles [T, S, S, 3] in [0, 1]. The default is `texture_bank()`.
        objects: the most layers in front of the background.
        motion: scales all motion, which is also in proportion to the frame's diagonal.
        effects: scales what makes a point look different in the two frames: blur, shadows, fog,
            reflections, changing light, low contrast and noise. At 0 there is none.
    """

    def __init__(
        self,
        size: Spatial = (320, 448),
        *,
        textures: TensorLike | None = None,
        objects: int = 10,
        motion: float = 1.0,
        effects: float = 1.0,
    ) -> None:
        super().__init__(size)
        self.objects = integer("objects", objects, 1, 64)
        self.motion, self.effects = strengths(motion, effects)
        self._atlas = as_atlas(as_tiles(textures))
        self._unit = math.hypot(*self.size) / 2

    def render(self, seed: TensorLike, batch_size: int = 1) -> Rendered:
        """The batch that belongs to `seed`, which is one integer or two.

        It is one XLA function that runs on the current device, and a training step can call it.
        """
        most = _MOST_LAYER_PIXELS // (2 * math.prod(self.size) * max(self.objects + 1, 8))
        return self._compiled(seed, integer("batch_size", batch_size, 1, most))

    def _draw(self, seed: tf.Tensor, batch_size: int) -> Rendered:  # type: ignore[override]
        scene_seed, camera_seed = tf.unstack(tf.random.split(seed, alg=ALGORITHM))
        draws = Draws(scene_seed, batch_size, _DRAWS_PER_LAYER * (self.objects + 2))
        half_size = (np.array(self.size[::-1], np.float32) - 1) / 2
        x, y = centred_grid(self.size)
        layout = draw_layout(draws, self.objects, *(half_size / self._unit).tolist())
        motion = draw_motion(draws, layout, self.motion)

        # Both frames show the layers as they lie in the first, so the second looks back to it.
        now, then = layout.local(x, y), layout.local(*motion.backward(x, y))
        local_x, local_y = (once(tf.concat(both, 2)) for both in zip(now, then, strict=True))
        distance = shapes.distances(
            draws, layout, local_x, local_y, canvas=min(128, max(self.size))
        )
        colours = paint(draws, layout, self._atlas, local_x, local_y, self._unit)
        front = tf.reduce_max(tf.where(distance < 0, _layer_numbers(layout), 0), axis=1)
        flows = self._flows(motion, front, x, y)

        shutter = self.effects * draws.chance(0.3, SCENE) * draws.uniform(0.0, 0.6, SCENE)
        centre_x, centre_y = motion.forward(layout.x, layout.y)
        speed = length(tf.stack([centre_x - layout.x, centre_y - layout.y], -1)) * self._unit
        focus = tf.abs(layout.order - draws.uniform(0.0, 1.0, SCENE) ** 0.5)
        defocus = self.effects * draws.chance(0.3, SCENE) * draws.uniform(0.0, 3.5, SCENE) * focus
        softness = tf.minimum(shutter * speed, camera.LONGEST_STREAK) / 2 + defocus
        frames = self._stack(draws, layout, colours, distance, softness)
        frames = camera.blur(frames, shutter * flows, _in_front(defocus, front))
        frames = camera.record(camera_seed, frames, tf.range(2.0), self.effects, layout.blank)
        return Rendered(frames[:, 0], frames[:, 1], flows[:, 0], flows[:, 1])

    def _flows(self, motion: Motion, front: tf.Tensor, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """[N, 2, H, W, 2]: the motion of the layer that is in front at each pixel of each frame."""
        targets = (
            motion.select(lambda values: _in_front(values, front[:, 0])).forward(x, y),
            motion.select(lambda values: _in_front(values, front[:, 1])).backward(x, y),
        )
        flows = [tf.stack([to_x - x, to_y - y], axis=-1) for to_x, to_y in targets]
        return once(tf.stack(flows, axis=1) * self._unit)

    def _stack(
        self,
        draws: Draws,
        layout: Layout,
        colours: list[tf.Tensor],
        distance: tf.Tensor,
        softness: tf.Tensor,
    ) -> tf.Tensor:
        """Lays the layers over each other, with soft edges, shaded rims and shadows, as RGB."""
        each = layout.each
        softness += 1 + 3 * draws.uniform(0.0, 1.0, each) ** 6
        # An edge must fade out within its shape's square.
        softness = once(tf.minimum(softness / (layout.radius * self._unit), shapes.MARGIN))
        cover = tf.clip_by_value(0.5 - distance / softness, 0.0, 1.0)
        reach = draws.uniform(0.3, 1.0, each) * shapes.MARGIN
        near_edge = tf.square(tf.maximum(1 - tf.abs(distance) / reach, 0.0))
        rim = draws.chance(0.4, each) * draws.uniform(-0.25, 0.1, each)
        shadow = self.effects * draws.chance(0.3, SCENE) * draws.uniform(0.0, 0.4, each)
        relit = self.effects * draws.chance(0.4, SCENE) * draws.uniform(0.0, 0.05, SCENE)
        light = 1 + relit * draws.spread((each[0], 2, 1, 1))
        colours = [colours[0] + rim * near_edge, *colours[1:]]
        lit = 1 - shadow * near_edge
        channels = []
        for colour in colours:
            colour *= light
            channel = colour[:, 0]
            for layer in range(1, each[0]):
                channel = mix(cover[:, layer], colour[:, layer], channel * lit[:, layer])
            channels.append(channel)
        return to_rgb(channels)


def generated(
    size: Spatial = (320, 448),
    batch_size: int = 8,
    *,
    seed: int = 0,
    start: int = 0,
    shard: tuple[int, int] = (0, 1),
    **options: Any,
) -> tf.data.Dataset:
    """`Scenes(size, **options).dataset(...)`: endless batches of generated pairs."""
    return Scenes(size, **options).dataset(batch_size, seed=seed, start=start, shard=shard)


def _layer_numbers(layout: Layout) -> tf.Tensor:
    return tf.reshape(tf.range(layout.each[0]), layout.each)


def _in_front(values: tf.Tensor, front: tf.Tensor) -> tf.Tensor:
    """A property of the layers, at each pixel for the layer that `front` names."""
    return tf.gather(values[:, :, 0, 0, 0], front, batch_dims=1)
