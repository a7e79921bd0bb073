"""Generated pairs with a model's flow, and the true frames between them."""

from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import data, geometry
from tf_flowops._contract import Adapter
from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import luminance
from tf_flowops.functional import backward_warp
from tf_flowops.training.blend._overlays import overlay

_TIMES = 3  # of each scene, which share its flow
_OVERLAYS = 96
_SHARPEST_BEND = 32.0  # px
_OVERLAY_WEIGHT = 3.0


class Lesson(NamedTuple):
    inputs: tuple[tf.Tensor, ...]  # of `Blend`
    truth: tf.Tensor  # the frame, and the opacity of its overlay

    def example(self) -> tuple[Any, ...]:
        return self.inputs, self.truth


class Lessons(data.Generator):
    """The scenes of `worlds`, many under a fixed overlay, with the flow that `model` finds."""

    def __init__(self, worlds: data.Worlds, model: keras.Model) -> None:
        super().__init__(worlds.size)
        rng = np.random.default_rng(0)
        self._overlays = tf.constant(np.stack([overlay(rng, self.size) for _ in range(_OVERLAYS)]))
        self._worlds, self._model = worlds, Adapter(model)
        self._atlas = worlds.assets["_atlas"]

    def render(self, seed: TensorLike, batch_size: int = _TIMES) -> Lesson:
        if batch_size % _TIMES:
            raise ValueError(f"batch_size must be a multiple of {_TIMES}, got {batch_size}")
        return self._compiled(seed, batch_size // _TIMES)

    def _draw(self, seed: tf.Tensor, count: int) -> Lesson:  # type: ignore[override]
        seeds = iter(tf.unstack(tf.random.split(seed, 16, alg="philox")))

        def uniform(low: float, high: float, *shape: int) -> tf.Tensor:
            return tf.random.stateless_uniform(shape, next(seeds), low, high, alg="philox")

        times = tf.concat([[0.5], uniform(0.05, 0.95, _TIMES - 1)], 0)
        moments = (tf.concat([[0.0, 1.0], times], 0) - 0.5) * uniform(0.3, 1.2)
        scenes = self._worlds.with_assets({"_atlas": self._atlas}).render(
            next(seeds), count, moments
        )
        frames, opacity = self._broadcast(scenes.frames, uniform)
        first, second = frames[:, 0], frames[:, 1]
        features = self._model.encode(tf.concat([first, second], 0))
        swapped = [tf.roll(each, count, 0) for each in features]
        forward, backward = tf.split(self._model.match(features, swapped, self.size).flow, 2)

        # Neighbouring frames would tell about this much of the acceleration.
        bend = 4 * (scenes.flow[:, 0] - 2 * scenes.flow[:, 1]) * uniform(0.6, 1.1, count, 1, 1, 1)
        bend = tf.clip_by_value(bend, -_SHARPEST_BEND, _SHARPEST_BEND)
        bend *= tf.cast(tf.reduce_max(tf.abs(forward), -1, keepdims=True) > 0.2, tf.float32)
        bend = geometry.resize_image(tf.nn.avg_pool2d(bend, 8, 8, "VALID"), self.size)
        bends = bend, backward_warp(bend, backward, border="clamp")

        pairs = (tf.repeat(x, _TIMES, 0) for x in (first, second, forward, backward, *bends))
        truth = tf.concat([frames[:, 2:], tf.repeat(opacity, _TIMES, 1)], -1)
        return Lesson((*pairs, tf.tile(times, [count])), tf.reshape(truth, [-1, *truth.shape[2:]]))

    def _broadcast(self, frames: tf.Tensor, uniform: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Adds overlays, and a codec's faults. With the frames comes the overlays' opacity."""
        count, times = frames.shape[:2]
        scene = (count, 1, 1, 1, 1)
        layer = tf.gather(self._overlays, tf.cast(uniform(0, _OVERLAYS - 0.01, count, 1), tf.int32))
        layer = tf.cast(layer, tf.float32) / 255
        for axis in (2, 3):
            layer = tf.where(uniform(0, 1, *scene) < 0.5, layer, tf.reverse(layer, [axis]))
        layer *= tf.cast(uniform(0, 1, *scene) < 0.4, tf.float32)
        colours, opacity = layer[..., :3], layer[..., 3:]
        noise = uniform(-1, 1, count, times, *self.size, 1) * uniform(0, 0.25, *scene) ** 2
        is_given = (np.arange(times) < 2).astype(np.float32)[:, None, None, None]
        frames = colours + opacity * noise * is_given + (1 - opacity) * frames

        images = tf.reshape(frames, [-1, *self.size, 3])
        grey = luminance(images)
        tints = geometry.resize_image(tf.nn.avg_pool2d(images - grey, 2, 2, "VALID"), self.size)
        subsampled = tf.reshape(grey + tints, frames.shape)
        frames = tf.where(uniform(0, 1, *scene) < 0.6, subsampled, frames)
        return tf.clip_by_value(frames, 0.0, 1.0), opacity


def loss(truth: tf.Tensor, frames: tf.Tensor) -> tf.Tensor:
    """For each frame. The logarithm spares hopeless pairs."""
    truth, opacity = truth[..., :3], truth[..., 3:]
    error, axes = frames - truth, [1, 2, 3]
    total = tf.reduce_mean((1 + _OVERLAY_WEIGHT * opacity) * tf.abs(error), axes)
    total += tf.sqrt(tf.reduce_mean(tf.square(error), axes) + 1e-8) / 2
    for made, true in zip(_slopes(frames), _slopes(truth), strict=True):
        # The first counts against outlines. The second counts against blur, which is a safe bet.
        total += tf.reduce_mean(tf.abs(made - true), axes) / 2
        detail = tf.nn.avg_pool2d(tf.abs(made) - tf.abs(true), 8, 8, "VALID")
        total += tf.reduce_mean(tf.abs(detail), axes)
    return tf.math.log1p(50 * total)


def _slopes(frames: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    return frames[:, 1:] - frames[:, :-1], frames[:, :, 1:] - frames[:, :, :-1]
