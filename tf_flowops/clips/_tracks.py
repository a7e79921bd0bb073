"""Follows every pixel of a clip's first frame."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops import geometry
from tf_flowops._engine import Flows, Step, Stream, program, to_arrays
from tf_flowops.clips._sums import channel_mean, extremes, softened, speed
from tf_flowops.functional import backward_warp

_FETCHERS = 3
_LONGEST_MISS = 2.0  # px, of the round trip of a pixel that stays in sight
_USUAL_ERROR = 0.3  # px, of a model that tells none
_SURE, _LARGEST_CHANGE = 1.0, 0.08  # px, and of the contrast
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
        direct = _leg(step, step.start, step.from_start, is_direct=True)
        if state is not None:
            direct = _cheaper(
                step.job, direct, state, _leg(step, step.first, step.flows, is_direct=False)
            )
        return _parted(step.job, state := direct)

    def fetch(parts: list[tf.Tensor]) -> Track:
        return Track(*(array[0] for array in to_arrays(*parts)))

    return stream.stage(fetch, stream.stage(follow, stream, room=1), _FETCHERS, _FETCHERS)


def _leg(step: Step, earlier: tf.Tensor, flows: Flows, is_direct: bool) -> tf.Tensor:
    given = earlier, step.second, flows.forward, flows.backward, flows.uncertainty
    return _priced(step.job, *(each for each in given if each is not None), is_direct=is_direct)


@program
def _priced(
    first: tf.Tensor,
    second: tf.Tensor,
    forward: tf.Tensor,
    backward: tf.Tensor,
    uncertainty: tf.Tensor | None = None,
    *,
    is_direct: bool,
) -> tf.Tensor:
    """[N, H, W, 4]: the flow, its cost, and 1 where it leads out of sight."""
    error = _USUAL_ERROR if uncertainty is None else uncertainty[..., None]
    miss = speed(geometry.compose(forward, backward))
    # A model may guess its way behind an occluder in both directions, but it is then unsure.
    first, second = first[..., :3], second[..., :3]
    darkest, brightest = extremes(first, second)
    change = channel_mean(tf.abs(softened(first - backward_warp(second, forward, border="clamp"))))
    is_guess = (change > _LARGEST_CHANGE * (brightest - darkest)) & (error > _SURE)
    is_hidden = is_guess | (miss > _LONGEST_MISS)
    if is_direct:  # Its guess at a hidden point beats a chain, which rides off on what hides it.
        miss = tf.where(is_hidden, 0.0, miss)
    return tf.concat([forward, error + tf.square(miss), tf.cast(is_hidden, tf.float32)], -1)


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
