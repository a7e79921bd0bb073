"""Each pair's flow as arrays, with its occlusion and its picture."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops import geometry, viz
from tf_flowops._core.fields import as_type
from tf_flowops._engine import Job, Step, Stream, current_device, graph, program, to_arrays

_FETCHERS = 8  # each waits for the batches that the device has before it


class PairFlow(NamedTuple):
    """The results for one pair. What was not asked for, or the model cannot give, is None."""

    forward: np.ndarray | None = None
    """Flow [H, W, 2] from the first frame to the second."""
    backward: np.ndarray | None = None
    """Flow [H, W, 2] from the second frame to the first."""
    occluded: np.ndarray | None = None
    """True [H, W] at the first frame's pixels that the backward flow does not bring home."""
    uncertainty: np.ndarray | None = None
    """The expected error [H, W] of the forward flow, in pixels."""
    picture: np.ndarray | None = None
    """The forward flow on the colour wheel, as uint8 [H, W, 3]."""


def pair_flows(
    stream: Stream, flow: bool, picture: bool, max_magnitude: float | None
) -> Iterator[PairFlow]:
    """The arguments are those of `Estimator.stream`."""
    if max_magnitude is not None and not max_magnitude > 0:
        raise ValueError(f"max_magnitude must be positive, got {max_magnitude}")
    rim = [] if max_magnitude is None else [tf.constant(float(max_magnitude))]

    def fetch(step: Step) -> PairFlow:
        forward, uncertainty, backward, _ = step.flows
        arrays = to_arrays(
            forward if flow else None,
            backward if flow else None,
            None if backward is None else _occluded(forward, backward),
            uncertainty,
            _picture(step.job, forward, *rim) if picture else None,
        )
        return PairFlow(*(None if array is None else array[0] for array in arrays))

    return stream.stage(fetch, stream, _FETCHERS, _FETCHERS)


def prepare_pictures() -> None:
    """Loads their kernels, which takes a GPU a second or two."""
    if (device := current_device()).capability:
        still = tf.constant(np.zeros([1, 8, 8, 2], np.float32))
        _picture(Job(device, xla=False), still, tf.constant(1.0))


_occluded = graph(geometry.occluded_by_consistency)


@program
def _picture(flow: tf.Tensor, max_magnitude: tf.Tensor | None = None) -> tf.Tensor:
    return as_type(viz.flow_to_image(flow, max_magnitude=max_magnitude), tf.uint8)
