"""Follows every pixel of a clip's first frame."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops import geometry
from tf_flowops._engine import Flows, Job, Step, Stream, program, to_arrays
from tf_flowops.functional import backward_warp

_FETCHERS = 3
_LONGEST_MISS = 2.0  # px, of the round trip of a pixel that stays in sight
_USUAL_ERROR = 0.3  # px, of a model that tells none
_HIDDEN = 1e4  # more than any cost that matters


class Track(NamedTuple):
    """Where the first frame's pixels are in a later frame. All lie on the first frame's grid."""

    flow: np.ndarray
    """Flow [H, W, 2] from the first frame to this one."""
    visible: np.ndarray
    """True [H, W] where the point is in this frame and nothing hides it."""
    uncertainty: np.ndarray
    """A rough bound [H, W] on the error in pixels, which adds up along a chain of flows."""


def tracks(stream: Stream) -> Iterator[Track]:
    """For a stream with flows both ways, between neighbours and from the start."""
    state: tf.Tensor | None = None

    def follow(step: Step) -> list[tf.Tensor]:
        nonlocal state
        assert step.from_start is not None
        direct = _leg(step.job, step.from_start, is_direct=True)
        if state is not None:
            direct = _cheaper(step.job, direct, state, _leg(step.job, step.flows, is_direct=False))
        return _parted(step.job, state := direct)

    def fetch(parts: list[tf.Tensor]) -> Track:
        return Track(*(array[0] for array in to_arrays(*parts)))

    return stream.stage(fetch, stream.stage(follow, stream, room=1), _FETCHERS, _FETCHERS)


def _leg(job: Job, flows: Flows, is_direct: bool) -> tf.Tensor:
    uncertainty = [] if flows.uncertainty is None else [flows.uncertainty]
    return _priced(job, flows.forward, flows.backward, *uncertainty, is_direct=is_direct)


@program
def _priced(
    forward: tf.Tensor, backward: tf.Tensor, *uncertainty: tf.Tensor, is_direct: bool
) -> tf.Tensor:
    """[N, H, W, 4]: the flow, its cost, and 1 where it leads out of sight."""
    miss = tf.reduce_sum(tf.square(geometry.compose(forward, backward)), -1)
    is_hidden = miss > _LONGEST_MISS**2
    if is_direct:  # Its guess at a hidden point beats a chain, which rides off on what hides it.
        miss = tf.where(is_hidden, 0.0, miss)
    cost = miss + (uncertainty[0] if uncertainty else _USUAL_ERROR)
    return tf.concat([forward, tf.stack([cost, tf.cast(is_hidden, tf.float32)], -1)], -1)


@program
def _cheaper(direct: tf.Tensor, earlier: tf.Tensor, onward: tf.Tensor) -> tf.Tensor:
    """Going straight from the first frame stops drift, and finds points again that were hidden."""
    chained = earlier + backward_warp(onward, earlier[..., :2], border="clamp")
    has_left = ~geometry.in_frame(earlier[..., :2])[..., None]
    is_lost = tf.cast((chained[..., 3:] > 0.5) | has_left, tf.float32)
    chained = tf.concat([chained[..., :3], is_lost], -1)
    one, other = (way[..., 2:3] + _HIDDEN * way[..., 3:] for way in (direct, chained))
    return tf.where(one <= other, direct, chained)


@program
def _parted(state: tf.Tensor) -> list[tf.Tensor]:
    flow = state[..., :2]
    return [flow, (state[..., 3] < 0.5) & geometry.in_frame(flow), state[..., 2]]
