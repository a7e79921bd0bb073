"""Ray-cast 3-D scenes. `ops/kernels/worlds` chooses and draws them."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import cv2
import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, integer
from tf_flowops._core.fields import length, size_of
from tf_flowops._native import raw_ops
from tf_flowops.data._generated import camera
from tf_flowops.data._generated.arithmetic import strengths
from tf_flowops.data._generated.textures import as_tiles, levelled
from tf_flowops.data._generator import Generator
from tf_flowops.data._random import ALGORITHM

_BEHIND_CAMERA, _VISIBLE = 0, 2  # of the op's `sight`
_LONGEST_TAUGHT = 0.625  # of the frame's diagonal
_MOST_TIMES, _LATEST = 1024, 100
_MOST_PIXELS = 2**31 // 4  # the camera's grain has four channels, and is counted in int32


class Clips(NamedTuple):
    """Scenes at T times, with the truth from the first time to each of the others.

    Attributes:
        frames: RGB [N, T, H, W, 3] in [0, 1].
        flow: [N, T - 1, H, W, 2], of the point at each pixel's centre.
        visible: [N, T - 1, H, W], where that point is in the frame and nothing hides it.
        valid: [N, T - 1, H, W]. It is False, and the flow 0, where the point has passed the camera.
    """

    frames: tf.Tensor
    flow: tf.Tensor
    visible: tf.Tensor
    valid: tf.Tensor

    def example(self) -> tuple[Any, ...]:
        """`((first, second), flow, valid)` of the first two times. Absurd flow is not valid."""
        flow, longest = self.flow[:, 0], _LONGEST_TAUGHT * math.hypot(*size_of(self.frames))
        valid = self.valid[:, 0] & (length(flow) < longest)
        return (self.frames[:, 0], self.frames[:, 1]), flow, valid


class Worlds(Generator):
    """An endless supply of 3-D scenes: flying things, streets, rooms, landscapes and close-ups.

    Args:
        size: the frames' (height, width).
        textures: RGB tiles [T, S, S, 3] in [0, 1]. The default is `texture_bank()`.
        motion: scales all motion, which is also in proportion to the frame's diagonal.
        effects: scales blur, shadows, highlights, fog, smoke, changing light and noise. At 0 a
            point's colour changes only as it turns or moves in the light.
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
        with ThreadPoolExecutor() as pool:
            self._atlas = tf.constant(np.stack(list(pool.map(_packed, as_tiles(textures)))))

    def render(
        self, seed: TensorLike, batch_size: int = 1, times: Sequence[float] | TensorLike = (0, 1)
    ) -> Clips:
        """The scenes that belong to `seed`, which is one integer or two, at any `times`.

        A pair of frames is one unit of time apart. Things move on parabolas, and after a few units
        they may pass through each other. It is one XLA function that runs on the current device.
        """
        if not (tf.is_tensor(times) or np.all(np.abs(times) <= _LATEST)):
            raise ValueError(f"times must be from -{_LATEST} to {_LATEST}, got {times}")
        times = tf.cast(tf.convert_to_tensor(times, dtype_hint=tf.float32), tf.float32)
        if times.shape.rank != 1 or not 1 <= (times.shape[0] or 0) <= _MOST_TIMES:
            raise ValueError(f"times must be 1 to {_MOST_TIMES} numbers, got shape {times.shape}")
        most = _MOST_PIXELS // (times.shape[0] * math.prod(self.size))
        return self._compiled(seed, integer("batch_size", batch_size, 1, most), times)

    def _draw(self, seed: tf.Tensor, count: int, times: tf.Tensor) -> Clips:  # type: ignore[override]
        scene_seed, camera_seed = tf.unstack(tf.random.split(seed, alg=ALGORITHM))
        seeds = tf.random.stateless_uniform(
            [count], scene_seed, None, None, tf.int32, alg=ALGORITHM
        )
        frames, flow, sight = raw_ops.flow_ops_render_worlds(
            self._atlas, seeds, times, size=self.size, motion=self.motion, effects=self.effects
        )
        frames = camera.record(camera_seed, frames, times, self.effects)
        return Clips(frames, flow, sight == _VISIBLE, sight != _BEHIND_CAMERA)


def _packed(tile: np.ndarray) -> np.ndarray:
    """A tile and its halvings, as `ops/kernels/worlds/textures.h` reads them."""
    levels, tile = [], levelled(tile)
    for power in reversed(range(round(math.log2(len(tile))) + 1)):
        tile = cv2.resize(tile, (2**power, 2**power), interpolation=cv2.INTER_AREA)
        levels.append(tile.reshape(-1, 3))
    # The fourth byte makes each texel an ordinary float.
    texels = np.full((sum(map(len, levels)), 4), 0x3F, np.uint8)
    texels[:, :3] = (160 * np.concatenate(levels) + 128.5).clip(0, 255)
    return texels.view(np.float32)[:, 0]
