"""Takes the batches of a clip through the device, each going on from the one before."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tf_flowops.models._estimator.clip import Batch
from tf_flowops.models._estimator.device import graph
from tf_flowops.models._estimator.frames import upload, with_channels
from tf_flowops.models._estimator.program import Carried, Flows, Pairs

# Given the pairs, the features to use again, and how many pairs came before.
Run = Callable[[Pairs, Carried | None, int], tuple[Flows, Carried | None]]


class Sent(NamedTuple):
    batch: Batch
    first: tf.Tensor
    second: tf.Tensor


class Computed(NamedTuple):
    batch: Batch
    first: tf.Tensor
    second: tf.Tensor
    flows: Flows


class Chain:
    """`send` and `compute` may each have a thread, since they share no state."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._last_frame: tf.Tensor | None = None
        self._carried: Carried | None = None
        self._batches_fit = True

    def send(self, batch: Batch) -> Sent:
        if batch.opening is not None:
            (self._last_frame,) = upload({"frame 0": batch.opening})
        (frames,) = upload({"the frames": batch.frames})
        first, second, self._last_frame = _paired(self._last_frame, frames)
        return Sent(batch, first, second)

    def compute(self, sent: Sent) -> Computed:
        batch, first, second = sent
        if self._batches_fit:
            try:
                return Computed(batch, first, second, self._flows(first, second, batch.start))
            except tf.errors.ResourceExhaustedError:
                if len(first) == 1:
                    raise
                self._batches_fit, self._carried = False, None
        count = len(batch.notes)
        singles = [
            self._flows(first[n : n + 1], second[n : n + 1], batch.start + n) for n in range(count)
        ]
        forward, backward, uncertainty = (
            None if fields[0] is None else tf.concat(fields, 0)
            for fields in zip(*(flows[:3] for flows in singles), strict=True)
        )
        flows = Flows(forward, backward, uncertainty, singles[0].finite)
        return Computed(batch, first[:count], second[:count], flows)

    def _flows(self, first: tf.Tensor, second: tf.Tensor, done: int) -> Flows:
        flows, self._carried = self._run(Pairs(first, second, {}), self._carried, done)
        return flows


@graph
def _paired(last: tf.Tensor, frames: tf.Tensor) -> list[tf.Tensor]:
    """The first and the second frames of the pairs that `frames` end, and the last frame."""
    channels = max(last.shape[-1], frames.shape[-1])
    second = with_channels(frames, channels)
    first = tf.concat([with_channels(last, channels), second[:-1]], 0)
    return [first, second, frames[-1:]]
