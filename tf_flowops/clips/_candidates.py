"""The pictures that an in-between frame is blended from, and the clues to which is right.

Each frame's motion is splatted twice: so that what matches well is in front, and so that what is
fast is. Both frames are read along each of the four results. A ninth picture does not move.
"""

from typing import NamedTuple

import tensorflow as tf

from tf_flowops.clips._sums import channel_mean, extremes, of_each, speed
from tf_flowops.functional import backward_warp, softsplat

CLUES = 48

_MATCH_SHARPNESS, _SPEED_SHARPNESS, _FASTEST = 20.0, 0.7, 60.0  # the last in px
_LEAST_COVER = 1e-3
# Where each clue is a half. Differences are shares of the frames' contrast, and the others are px.
_DIFFERENCE, _DISAGREEMENT, _SPEED = 0.04, 1.5, 6.0


class Pair(NamedTuple):
    """Two frames [N, H, W, C], the flow both ways, and the acceleration at each frame's pixels."""

    first: tf.Tensor
    second: tf.Tensor
    forward: tf.Tensor
    backward: tf.Tensor
    first_bend: tf.Tensor
    second_bend: tf.Tensor


class Candidates(NamedTuple):
    """For one time."""

    ways: list[tf.Tensor]  # eight flows from the new frame, to the first and the second in turn
    pictures: list[tf.Tensor]
    priors: list[
        tf.Tensor
    ]  # [N, H, W, 1] for each picture: the weight that coverage and the time suggest
    clues: list[tf.Tensor]  # likewise [N, H, W, 1], from -1 to 1


def candidates(pair: Pair, time: tf.Tensor) -> Candidates:
    """`time` is [N, 1, 1, 1]."""
    first, second, forward, backward, *_ = pair
    darkest, brightest = extremes(first, second)
    contrast = tf.maximum(brightest - darkest, 1e-6)

    def difference(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return channel_mean(tf.abs(one - other)) / contrast

    errors = [
        difference(frame, backward_warp(other, flow, border="clamp"))
        for frame, other, flow in ((first, second, forward), (second, first, backward))
    ]
    drift = of_each(tf.reduce_mean, forward, channels=False)
    ways, covers = _ways(pair, time, errors, drift)
    pictures = read(first, second, ways, time)
    stillness = _nearness(difference(first, second), _DIFFERENCE)
    # What each frame's own pixels know. Outside the frame it reads as 0.
    known = [
        tf.concat([flow, _nearness(error, _DIFFERENCE), stillness], -1)
        for flow, error in zip((forward, -backward), errors, strict=True)
    ]
    clues = [stillness, *(tf.minimum(cover, 2.0) - 1 for cover in covers)]
    for start in range(0, len(ways), 2):
        motion = ways[start + 1] - ways[start]
        for side in (0, 1):
            flow, matched, still = tf.split(
                backward_warp(known[side], ways[start + side]), [2, 1, 1], -1
            )
            clues += [_nearness(speed(flow - motion), _DISAGREEMENT), matched, still]
        clues.append(_nearness(difference(*pictures[start : start + 2]), _DIFFERENCE))
        clues.append(_nearness(speed(motion - drift if start % 4 else motion), _SPEED))

    priors = [
        nearness * (tf.minimum(cover, 1.0) + _LEAST_COVER)
        for cover in covers
        for nearness in (1 - time, time) * 2
    ]
    greys = [(channel_mean(picture) - darkest) / contrast for picture in pictures]
    usual = (priors[0] * greys[0] + priors[5] * greys[5]) / (priors[0] + priors[5])
    clues += [tf.nn.softsign((grey - usual) / _DIFFERENCE) for grey in greys]
    ones = tf.ones_like(usual)
    clues += [2 * usual - 1, (2 * time - 1) * ones, _nearness(speed(drift), _SPEED) * ones, ones]
    return Candidates(ways, pictures, [*priors, ones], clues)


def read(
    first: tf.Tensor, second: tf.Tensor, ways: list[tf.Tensor], time: tf.Tensor
) -> list[tf.Tensor]:
    """The nine pictures. Splatting the colours themselves would blur them."""
    moved = [
        backward_warp(frame, way, border="clamp", interpolation="bicubic")
        for frame, way in zip((first, second) * 4, ways, strict=True)
    ]
    return [*moved, first + time * (second - first)]


def _ways(
    pair: Pair, time: tf.Tensor, errors: list[tf.Tensor], drift: tf.Tensor
) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """With how many pixels of each frame land on each new one."""
    sag = time * (1 - time) / 2
    onward = time * pair.forward - sag * pair.first_bend
    back = (1 - time) * pair.backward - sag * pair.second_bend
    own = (
        tf.concat([-onward, pair.forward - onward], -1),
        tf.concat([pair.backward - back, -back], -1),
    )
    speeds = speed(pair.forward - drift), speed(pair.backward + drift)
    ways, covers = [], []
    for side, move in enumerate((onward, back)):
        covers.append(softsplat(tf.ones_like(errors[side]), move, mode="sum"))
        # What one frame leaves bare, the other mostly shows in the same place.
        filling = tf.cast(covers[side] <= 0, tf.float32) * own[1 - side]
        by_match = -_MATCH_SHARPNESS * errors[side]
        for metric in (by_match, _SPEED_SHARPNESS * tf.minimum(speeds[side], _FASTEST)):
            ways += tf.split(softsplat(own[side], move, metric, mode="softmax") + filling, 2, -1)
    return ways, covers


def _nearness(distance: tf.Tensor, half: float) -> tf.Tensor:
    return half / (half + distance)
