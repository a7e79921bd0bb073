"""The camera's path through a clip, from the fits between its frames."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops._core.neighbours import with_neighbours
from tf_flowops._engine import Step, Stream
from tf_flowops.clips._fits import Fit, fit

_FITTERS = 4
_LONGEST_BRIDGE = 12  # frames
_CLEARLY = 1.1  # times the likeness


class Pose(NamedTuple):
    """Where the camera is at one frame."""

    matrix: np.ndarray
    """The float64 [3, 3] that takes (x, y, 1) from the first frame of its shot to this one."""
    step: np.ndarray
    """The same from the frame before."""
    fitted: bool
    """False for a frame that matches no other, such as a black one. It has the matrix before it."""
    cut: bool
    """Whether a new shot starts with this frame."""


class _Fitted(NamedTuple):
    step: Step
    onward: np.ndarray | None  # from the frame before, if that can be believed
    direct: Fit | None  # from the first frame


def poses(
    stream: Stream, kind: str, flow_between: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
) -> Iterator[Pose]:
    """A stream with flows from the start is one shot, in which errors do not add up."""

    def believed(step: Step, earlier: tf.Tensor, flow: tf.Tensor) -> np.ndarray | None:
        found = fit(step.job, earlier, step.second, flow, kind, is_exact=False)
        return found.matrix if found.likeness() else None

    def fitted(step: Step) -> _Fitted:
        direct = step.from_start and fit(
            step.job, step.start, step.second, step.from_start.forward, kind, is_exact=True
        )
        return _Fitted(step, believed(step, step.first, step.flows.forward), direct)

    matrix, lost, anchor = np.eye(3), 0, None  # the frames since the last one that was fitted
    for _, own, after in with_neighbours(stream.stage(fitted, stream, _FITTERS)):
        step, onward, direct = own
        if not lost:
            anchor = step.first
        elif lost <= _LONGEST_BRIDGE:
            with tf.device(step.job.device.name):
                onward = believed(step, anchor, flow_between(anchor, step.second))
        else:
            onward = None
        rival = direct.likeness(onward @ matrix) if direct and onward is not None else 0.0
        if direct and _CLEARLY * direct.likeness() > rival:
            onward = direct.matrix @ np.linalg.inv(matrix)
        # What matches the next frame but none before it is the start of something new.
        is_new = onward is None and after is not None and after.onward is not None
        is_fitted, is_cut = onward is not None, is_new and direct is None
        onward = np.eye(3) if onward is None else onward
        matrix = np.eye(3) if is_cut else onward @ matrix
        lost = 0 if is_fitted or is_new else lost + 1
        yield Pose(matrix / matrix[2, 2], onward / onward[2, 2], is_fitted or is_cut, is_cut)
