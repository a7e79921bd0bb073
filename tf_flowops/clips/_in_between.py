"""In-between frames, made on the device."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops import geometry, interpolation
from tf_flowops._core.fields import as_type, shrink_factor, size_of, with_channels
from tf_flowops._core.neighbours import with_neighbours
from tf_flowops._engine import Network, Step, Stream, current_device, program, to_arrays
from tf_flowops.clips import _candidates, _paths
from tf_flowops.clips._blend import Blend, trained_blend
from tf_flowops.clips._candidates import Pair
from tf_flowops.clips._fades import faded
from tf_flowops.clips._opacity import unweighted, weighted
from tf_flowops.clips._sums import extremes, of_each

_FETCHERS = 4
_MADE_AHEAD = 4  # further frames of a pair are made when they are asked for, to bound the memory
_STILL = 0.01001  # of the contrast: frames that differ no more anywhere show a codec's noise
_CUT_SIDE = 480  # pixels, the most at which cuts are sought
_MOST_JUDGED = 2048 * 1200  # pixels, of which each takes about a kilobyte


class InBetween(NamedTuple):
    """What lies between two successive frames."""

    frames: Iterator[np.ndarray]
    """A frame for each time, with the type and the channels of the given ones."""
    cut: bool
    """Whether the scene changes here. The earlier frame is then repeated."""


class Wish(NamedTuple):
    """What to make before a frame, and how long after the frame before it that comes."""

    times: list[float]
    interval: float


def checked_wish(times: Sequence[float], interval: float = 1.0) -> Wish:
    times = [float(time) for time in times]
    if not all(0 <= time <= 1 for time in times):
        raise ValueError(f"times must be from 0 to 1, got {times}")
    if not 0 <= interval < math.inf:
        raise ValueError(f"the interval before a frame must be at least 0, got {interval}")
    return Wish(times, float(interval))


class _Judged(NamedTuple):
    step: Step
    is_cut: bool
    change: float  # the largest, as a share of the contrast

    @property
    def moves(self) -> bool:
        """A model finds motion in a still pattern that repeats."""
        return not self.is_cut and self.change > _STILL


def in_between(stream: Stream, network: Network, find_cuts: bool) -> Iterator[InBetween]:
    """For a stream with flows both ways, whose notes are `Wish`es."""
    device = current_device()
    blend = trained_blend(device.name, network.halves(device))  # before other threads run ops

    def judge(step: Step) -> _Judged:
        size = size_of(step.first)
        cell = min(math.ceil(max(size) / _CUT_SIDE), *size)
        pair = step.first, step.second, step.flows.forward, step.flows.backward
        (is_cut,), (change,) = to_arrays(*_compare(step.job, *pair, cell=cell))
        return _Judged(step, bool(is_cut and find_cuts), float(change))

    def begin(three: tuple[_Judged | None, _Judged, _Judged | None]) -> tuple:
        frames = _frames(*three, blend, network.scale)
        return list(itertools.islice(frames, _MADE_AHEAD)), frames, three[1].is_cut

    def fetch(begun: tuple) -> InBetween:
        made, rest, is_cut = begun
        arrays = itertools.chain(to_arrays(*made), (to_arrays(frame)[0] for frame in rest))
        return InBetween((array[0] for array in arrays), is_cut)

    judged = stream.stage(judge, stream, _FETCHERS, _FETCHERS)
    begun = stream.stage(begin, with_neighbours(judged), room=1)
    return stream.stage(fetch, begun, _FETCHERS, _FETCHERS)


def _frames(
    before: _Judged | None, own: _Judged, after: _Judged | None, blend: Blend, scale: float
) -> Iterator[tf.Tensor]:
    step, bends = own.step, None
    job, frames = step.job, (step.first, step.second)
    for time in step.note.times:
        with tf.device(job.device.name):
            if own.is_cut or not own.change or time in (0, 1):
                frame = as_type(frames[int(time == 1)], step.dtype)
            elif not own.moves:
                frame = as_type(step.first + time * (step.second - step.first), step.dtype)
            else:
                size = _judged_size(size_of(step.first), scale)
                bends = bends or _bends(before, step, after, size)
                moment = tf.constant([[[[time]]]])
                frame = _frame_at(
                    job, *frames, *bends, moment, blend=blend, size=size, dtype=step.dtype
                )
        yield frame


def _judged_size(size: tuple[int, int], scale: float) -> tuple[int, ...] | None:
    """At which the candidates are weighed, if it is not the frames' own."""
    scale = min(scale, 1 / shrink_factor(size, _MOST_JUDGED))
    return None if scale == 1 else tuple(max(1, round(side * scale)) for side in size)


def _bends(
    before: _Judged | None, step: Step, after: _Judged | None, size: tuple[int, ...] | None
) -> list[tf.Tensor]:
    flows, gaps = [step.flows.forward, step.flows.backward], []
    for other, outward in ((before, -1), (after, 1)):
        is_used = other is not None and other.moves and step.note.interval > 0
        neighbour = other.step if other and is_used else step
        flows += [neighbour.flows.forward, neighbour.flows.backward][::outward]
        gaps.append(neighbour.note.interval / step.note.interval if is_used else 0.0)
    return _curved(step.job, *flows, tf.constant(gaps), size=size)


@program
def _curved(*flows_and_gaps: tf.Tensor, size: tuple[int, ...] | None) -> list[tf.Tensor]:
    """A `Pair`'s flows and bends."""
    *flows, gaps = flows_and_gaps
    flows = [geometry.resize_flow(flow, size) for flow in flows] if size else flows
    return [*flows[:2], *_paths.bends(flows, gaps)]


@program
def _compare(
    first: tf.Tensor, second: tf.Tensor, forward: tf.Tensor, backward: tf.Tensor, *, cell: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """Which pairs are cuts, and each one's largest change as a share of its contrast."""
    colours = [with_channels(frames, min(frames.shape[-1], 3)) for frames in (first, second)]
    darkest, brightest = extremes(*colours)
    change = of_each(tf.reduce_max, tf.abs(first - second)) / tf.maximum(brightest - darkest, 1e-6)
    first, second, forward, backward = (
        tf.nn.avg_pool2d(each, cell, cell, "VALID") for each in (*colours, forward, backward)
    )
    is_cut = interpolation.is_scene_cut(first, second, forward / cell, backward / cell)
    return is_cut, change[:, 0, 0, 0]


@program
def _frame_at(
    first: tf.Tensor,
    second: tf.Tensor,
    *motion_and_time: tf.Tensor,
    blend: Blend,
    size: tuple[int, ...] | None,
    dtype: tf.DType,
) -> tf.Tensor:
    *motion, time = motion_and_time
    has_opacity = first.shape[-1] == 4
    frames = [weighted(frame) if has_opacity else frame for frame in (first, second)]
    seen = [geometry.resize_image(frame, size) for frame in frames] if size else frames
    found = _candidates.candidates(Pair(*(frame[..., :3] for frame in seen), *motion), time)
    ways, pictures, shares = found.ways, found.pictures, blend.shares(found, time).decided()
    if size:
        ways = [geometry.resize_flow(way, size_of(first)) for way in ways]
        shares = tf.nest.map_structure(lambda x: geometry.resize_image(x, size_of(first)), shares)
    if size or has_opacity:
        pictures = _candidates.read(frames[0], frames[1], ways, time)
    frame = faded(shares.blended(pictures), shares.lag(time), *seen, *motion[:2])
    frame = unweighted(frame) if has_opacity else frame
    darkest, brightest = extremes(first, second)  # past which bicubic reading overshoots
    return as_type(tf.minimum(tf.maximum(frame, darkest), brightest), dtype)
