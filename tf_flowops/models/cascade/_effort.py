"""How many levels a pair gets, and how many updates at each.

In training both vary from pair to pair, so that the network is at home with any of them. The
variation is a mask over one fixed computation, which XLA then compiles only once.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import integer
from tf_flowops._core.fields import size_of

FINE = -1
"""The depth of the level at 1/4 of the frames' size. That at 1/8 has depth 0."""
USUAL_ITERATIONS = 12
USUAL_DEPTH = 3
_MOST_DEPTH = 7
_MOST_ITERATIONS = 1000
_MOST_USEFUL_ITERATIONS = 24
_SPLIT_SIDE = 6  # a map with a shorter side of this many cells gets a level above it
_HURRIED_SHARE, _USUAL_DEPTH_SHARE, _GUESSED_SHARE = 0.15, 0.25, 0.1


def checked_iterations(iterations: object) -> int:
    return integer("iterations", iterations, 1, _MOST_ITERATIONS)


class Effort:
    """The plan for one call. `frames` are a batch's first frames in training, and else None."""

    def __init__(
        self, usual_updates: Sequence[int], iterations: int, frames: tf.Tensor | None
    ) -> None:
        self._usual_updates = usual_updates
        self._iterations = min(checked_iterations(iterations), _MOST_USEFUL_ITERATIONS)
        self._lots = None if frames is None else _lots(frames)

    def has_level_above(self, depth: int, features: tf.Tensor) -> Any:
        """A bool, or a tensor where the size is unknown while tracing."""
        if not USUAL_DEPTH <= depth < _MOST_DEPTH:
            return depth < USUAL_DEPTH
        height, width = size_of(features)
        return (height >= _SPLIT_SIDE) & (width >= _SPLIT_SIDE)

    def updates(self, depth: int) -> list[Any]:
        """For each update of a level, 1 for the pairs that take it and 0 for the others."""
        # More updates help the coarse levels, but make the finest two drift.
        iterations = self._iterations if depth > 0 else min(self._iterations, USUAL_ITERATIONS)
        usual = self._usual_updates[min(depth, USUAL_DEPTH) - FINE]
        count = -(-iterations * usual // USUAL_ITERATIONS)
        if self._lots is None:
            return [1.0] * count
        share = self._lots[0] / _HURRIED_SHARE
        return [tf.cast(share >= done / count, tf.float32) for done in range(count)]

    def inherited(self, depth: int, state: tf.Tensor, flow: tf.Tensor) -> tuple[Any, Any]:
        """What a level gets from above. Some pairs start afresh, and some with only a guess."""
        if self._lots is None:
            return state, flow
        afresh = (self._lots[1] < _USUAL_DEPTH_SHARE) & (depth == USUAL_DEPTH)
        guessed = (self._lots[1] > 1 - _GUESSED_SHARE) & (depth == USUAL_DEPTH - 1)
        kept_state, kept_flow = ~(afresh | guessed), ~afresh
        return state * tf.cast(kept_state, state.dtype), flow * tf.cast(kept_flow, flow.dtype)


def _lots(frames: tf.Tensor) -> list[tf.Tensor]:
    """Two numbers [N, 1, 1, 1] in [0, 1) for each pair.

    They are a hash of its pixels, so a resumed or distributed run draws the same ones.
    """
    total = tf.reduce_sum(tf.cast(255 * frames[:, :1], tf.int32), [1, 2, 3], keepdims=True)
    return [tf.cast(total % prime, tf.float32) / prime for prime in (101, 103)]
