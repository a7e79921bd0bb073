"""Curved paths. At a frame, the flows to its two neighbours tell each pixel's acceleration."""

from collections.abc import Sequence

import tensorflow as tf

from tf_flowops import geometry
from tf_flowops.clips._sums import speed
from tf_flowops.functional import backward_warp

_TRUSTED = 3.0  # px by which two round trips may miss, for half the weight
_STRAIGHT = 0.3  # the weight of a straight path, against at most 1 for each neighbour


def bends(flows: Sequence[tf.Tensor], gaps: tf.Tensor) -> list[tf.Tensor]:
    """A pair's acceleration at the pixels of its first frame, and at those of its second.

    Args:
        flows: forward and backward, out to the earlier frame and back, and likewise the later.
        gaps: the times to those two, where the pair's own is 1. One with a gap of 0 is not used.
    """
    forward, backward, to_earlier, from_earlier, to_later, from_later = flows
    at_first = _vote(forward, backward, to_earlier, from_earlier, gaps[0])
    at_second = _vote(backward, forward, to_later, from_later, gaps[1])
    sums = (
        own + backward_warp(other, flow, border="clamp")
        for own, other, flow in ((at_first, at_second, forward), (at_second, at_first, backward))
    )
    return [votes[..., :2] / (votes[..., 2:] + _STRAIGHT) for votes in sums]


def _vote(
    inward: tf.Tensor,
    inward_back: tf.Tensor,
    outward: tf.Tensor,
    outward_back: tf.Tensor,
    gap: tf.Tensor,
) -> tf.Tensor:
    """A frame's acceleration times its weight, and then that weight."""
    trips = geometry.compose(inward, inward_back), geometry.compose(outward, outward_back)
    miss = speed(trips[0]) + speed(trips[1])
    # A short gap would magnify the flow's errors, and a long one says little about now.
    evenness = tf.minimum(gap, tf.math.divide_no_nan(1.0, gap))
    weight = evenness / (1 + tf.square(miss / _TRUSTED))
    acceleration = (outward + gap * inward) * tf.math.divide_no_nan(2.0, gap * (1 + gap))
    return tf.concat([weight * acceleration, weight], -1)
