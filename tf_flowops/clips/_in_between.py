"""In-between frames, made on the device."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops import interpolation
from tf_flowops._engine import Step, Stream, as_type, graph, to_arrays, with_channels

_MAKERS = 3
_MADE_AHEAD = 4  # further frames of a pair are made when they are asked for, to bound the memory
_STILL = 0.01001  # of the contrast: frames that differ no more anywhere show a codec's noise
_LEAST_OPACITY = 1e-3  # keeps the colour of what is transparent all round


class InBetween(NamedTuple):
    """What lies between two successive frames."""

    frames: Iterator[np.ndarray]
    """A frame for each time, with the type and the channels of the given ones."""
    cut: bool
    """Whether the scene changes here. The earlier frame is then repeated."""


def checked_times(times: Sequence[float]) -> list[float]:
    times = [float(time) for time in times]
    if not all(0 <= time <= 1 for time in times):
        raise ValueError(f"times must be from 0 to 1, got {times}")
    return times


def in_between(stream: Stream, find_cuts: bool) -> Iterator[InBetween]:
    """For a stream with flows both ways, whose notes are the times."""

    def begin(step: Step) -> InBetween:
        pair = step.first, step.second, step.flows.forward, step.flows.backward
        (is_cut,), (change,) = to_arrays(*_compare(*pair))
        is_cut = bool(is_cut and find_cuts)

        def make(time: float) -> np.ndarray:
            with tf.device(step.job.device.name):
                if is_cut or not change:
                    frame = as_type(pair[int(time == 1)], step.dtype)
                else:
                    moves = bool(change > _STILL)
                    frame = _frame_at(*pair, tf.constant(time), moves=moves, dtype=step.dtype)
            return to_arrays(frame)[0][0]

        made, rest = list(map(make, step.note[:_MADE_AHEAD])), step.note[_MADE_AHEAD:]
        return InBetween(itertools.chain(made, map(make, rest) if rest else ()), is_cut)

    return stream.stage(begin, stream, _MAKERS, _MAKERS)


@graph
def _compare(
    first: tf.Tensor, second: tf.Tensor, forward: tf.Tensor, backward: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """Which pairs are cuts, and each one's largest change as a share of its contrast."""
    colours = [with_channels(frames, min(frames.shape[-1], 3)) for frames in (first, second)]
    contrast = _of_each(tf.reduce_max, colours[0]) - _of_each(tf.reduce_min, colours[0])
    change = _of_each(tf.reduce_max, tf.abs(first - second)) / tf.maximum(contrast, 1e-6)
    return interpolation.is_scene_cut(colours[0], colours[1], forward, backward), change


def _of_each(reduce: Callable[..., tf.Tensor], frames: tf.Tensor) -> tf.Tensor:
    """Row by row first, or a GPU would give each whole frame to one block of threads."""
    return reduce(reduce(frames, [2, 3]), 1)


@graph
def _frame_at(
    first: tf.Tensor,
    second: tf.Tensor,
    forward: tf.Tensor,
    backward: tf.Tensor,
    time: tf.Tensor,
    *,
    moves: bool,
    dtype: tf.DType,
) -> tf.Tensor:
    if not moves:  # a model finds motion in a still pattern that repeats
        return as_type(first + time * (second - first), dtype)
    if first.shape[-1] != 4:
        return as_type(interpolation.interpolate(first, second, forward, backward, time), dtype)
    metrics = [
        interpolation.photometric_metric(one[..., :3], other[..., :3], flow)
        for one, other, flow in ((first, second, forward), (second, first, backward))
    ]
    # Colours are weighted by their opacity, or unseen ones would bleed into the edges.
    first, second = (
        tf.concat([frames[..., :3] * (frames[..., 3:] + _LEAST_OPACITY), frames[..., 3:]], -1)
        for frames in (first, second)
    )
    frame = interpolation.interpolate(first, second, forward, backward, time, metrics=metrics)
    opacity = frame[..., 3:]
    return as_type(tf.concat([frame[..., :3] / (opacity + _LEAST_OPACITY), opacity], -1), dtype)
