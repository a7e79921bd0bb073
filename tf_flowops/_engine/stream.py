"""One stream of a clip's frames and flows on the device, which every task over a clip reads."""

import contextlib
import copy
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tf_flowops._contract import Adapter, offers
from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.background import Ahead, ahead
from tf_flowops._core.fields import size_of
from tf_flowops._engine.devices import current_device, graph, to_arrays
from tf_flowops._engine.frames import as_batch, check_range, copy_of, in_channels, upload
from tf_flowops._engine.network import Flows, Network, Runner, with_finite
from tf_flowops._engine.programs import Job
from tf_flowops._native.tf_internals import is_deterministic

Item = TypeVar("Item")
Made = TypeVar("Made")

_BATCH_PIXELS = 2**23  # four 1080p frames
_LARGEST_BATCH = 8
_PATIENCE = 0.02  # seconds for which frames wait for their batch to fill


class Step(NamedTuple):
    """One pair of successive frames. Each tensor is on the device, and is a batch of one."""

    number: int  # of the pair, from 0
    note: Any  # what came with `second`
    first: tf.Tensor  # floats in [0, 1], with the channels of whichever frame has more
    second: tf.Tensor
    dtype: tf.DType  # in which `second` was given
    flows: Flows
    start: tf.Tensor  # the clip's first frame, with its own channels
    from_start: Flows | None  # between that and `second`
    job: Job  # for a `program`


class _Frame(NamedTuple):
    number: int
    pixels: np.ndarray
    note: Any


class Stream(Iterable[Step]):
    """The steps of a clip, once. If reading fails, the steps before the fault come first.

    Args:
        network: gives an uncertainty if its options ask for one.
        frames: each frame, of one size, with a note of any kind.
        backward: whether `Flows` go both ways.
        from_start: whether to match each frame with the first one too.
        total: about how many pairs will come, or 0.
        batch_size: the most pairs that run together, if not what suits the device.
        read_ahead: False does all in the caller's thread, and only when a step is asked for.
    """

    def __init__(
        self,
        network: Network,
        frames: Iterable[tuple[TensorLike, Any]],
        *,
        backward: bool = False,
        from_start: bool = False,
        total: int = 0,
        batch_size: int | None = None,
        read_ahead: bool = True,
    ) -> None:
        self._network, self._frames, self._device = network, frames, current_device()
        self._backward, self._from_start, self._total = backward, from_start, total
        self._batch_size, self._read_ahead = batch_size if read_ahead else 1, read_ahead
        # The clip's first frame and its latest, and their features by the runner that made them.
        self._ends: tuple[tf.Tensor, ...] = ()
        self._features: tuple[Runner | None, list[tf.Tensor]] = None, []
        self._batches_fit = True
        self._unchecked: list[tf.Tensor] | None = None  # whether flows are finite. None waits.

    def __iter__(self) -> Iterator[Step]:
        sent = self.stage(self._send, self._batches(), workers=2, room=3)
        for steps in self.stage(lambda end: end(), self.stage(self._begin, sent, room=1), room=1):
            yield from steps

    def stage(
        self, work: Callable[[Item], Made], items: Iterable[Item], workers: int = 1, room: int = 0
    ) -> Iterator[Made]:
        """`map` on the stream's device, ahead of the caller. With one worker, it may keep state.

        Give several workers to a stage that waits for the device, as `to_arrays` does.
        """

        def on_the_device(item: Item) -> Made:
            with tf.device(self._device.name):
                return work(item)

        if not self._read_ahead:
            return (on_the_device(item) for item in items)
        # A program counts its calls, so their order can decide which is the first to get XLA.
        return ahead(on_the_device, items, 1 if is_deterministic() else workers, room)

    def _batches(self) -> Iterator[list[_Frame]]:
        """The first frame alone, and then as many at a time as have come."""
        frames = _copies(self._frames)
        if (opening := next(frames, None)) is None:
            return
        yield [_in_range(opening)]
        size = self._batch_size = self._batch_size or self._suitable_batch(opening.pixels)
        if size == 1:
            yield from ([_in_range(frame)] for frame in frames)
            return
        with contextlib.closing(Ahead(_in_range, frames, min(size, 4), size)) as coming:
            for frame in coming:
                batch, end = [frame], time.monotonic() + _PATIENCE
                while len(batch) < size:
                    left = None if is_deterministic() else max(end - time.monotonic(), 0)
                    if not (later := coming.peek(left)) or _layout(later) != _layout(frame):
                        break
                    batch.append(next(coming))
                yield batch

    def _suitable_batch(self, frame: np.ndarray) -> int:
        is_keras = isinstance(self._network.model, keras.Model)
        if self._device.capability is None or not is_keras or is_deterministic():
            return 1
        pixels = math.prod(frame.shape[1:3]) * max(self._network.scale, 1) ** 2
        fitting = int(_BATCH_PIXELS / pixels / (1 + self._backward) / (1 + self._from_start))
        return max(1, min(fitting, _LARGEST_BATCH, self._total or _LARGEST_BATCH))

    def _send(self, batch: list[_Frame]) -> tuple[list[_Frame], tf.Tensor]:
        """Spare places repeat the last frame, to keep one shape."""
        arrays = [frame.pixels for frame in batch]
        spare = (self._batch_size or 1) - len(batch) if batch[0].number else 0
        with self._network.memory_explained(arrays[0].shape[1:3]):
            return batch, upload(self._device.name, arrays + arrays[-1:] * spare)[0]

    def _begin(self, sent: tuple[list[_Frame], tf.Tensor]) -> Callable[[], list[Step]]:
        """Leaves the wait for the device to what it returns, so that the device always has work."""
        self._unchecked = None
        before = copy.copy(self)
        self._unchecked = None if is_deterministic() else []
        steps, unchecked = self._compute(sent), self._unchecked or []
        return lambda: steps if all(to_arrays(*unchecked)) else before._compute(sent)

    def _compute(self, sent: tuple[list[_Frame], tf.Tensor]) -> list[Step]:
        batch, frames = sent
        if not self._ends:
            self._ends = frames, frames
            return []
        singly = _each(frames)
        with self._network.memory_explained(frames.shape[1:3]):
            if self._batches_fit:
                try:
                    return self._steps(batch, frames, singly)
                except tf.errors.ResourceExhaustedError:
                    if len(frames) == 1:
                        raise
                    self._batches_fit = False
            alone = zip(batch, singly, strict=False)
            return [self._steps([frame], tensor, [tensor])[0] for frame, tensor in alone]

    def _steps(self, batch: list[_Frame], frames: tf.Tensor, singly: list[tf.Tensor]) -> list[Step]:
        network, size = self._network, size_of(frames)
        job = network.job(self._device, size, self._total - batch[0].number + 1)
        compute = functools.partial(self._match, job, network.seen(frames))
        fields, self._features = network.attempt(self._device, compute)
        ways, count, steps = 1 + self._backward, len(frames), []
        fields = network.restored(fields, count * ways * (1 + self._from_start), size)
        flows, uncertainties = _each(fields[0]), _each(fields[1]) if fields[1:] else []
        for place, frame in enumerate(batch):
            own = itertools.zip_longest(flows[place::count], uncertainties[place::count])
            found = list(itertools.chain(*own))
            between, from_start = found[: 2 * ways], found[2 * ways :]
            pair = self._ends[1], singly[place]
            first, second = (in_channels(f, max(f.shape[-1] for f in pair)) for f in pair)
            steps.append(
                Step(
                    frame.number - 1,
                    frame.note,
                    first,
                    second,
                    tf.as_dtype(frame.pixels.dtype),
                    Flows(*between),
                    self._ends[0],
                    Flows(*from_start) if from_start else None,
                    job,
                )
            )
            self._ends = self._ends[0], singly[place]
        return steps

    def _match(self, job: Job, frames: tf.Tensor, run: Runner) -> tuple[Any, bool]:
        ways = {"backward": self._backward, "from_start": self._from_start}
        match, sets = functools.partial(run.__call__, _match, job, **ways), 1 + self._from_start

        def encode(frame: tf.Tensor) -> list[tf.Tensor]:
            # On a GPU, a second program takes longer to start than a spare batch takes to run.
            blank = bool(job.device.capability) and job.compiles() and offers(run.model).two_steps
            found = run(_encode, job._replace(xla=False), frame, blank=blank)
            if blank:
                return match(_repeated(frame, count=len(frames)), *found * sets)[-len(found) :]
            return found

        maker, known = self._features
        if maker != run:
            known = [f for end in self._ends[-sets:] for f in encode(self._network.seen(end))]
        finite, *results = match(frames, *known)
        count = len(known) // sets
        fields, latest = results[:-count], results[-count:]
        outcome = fields, (run, known[:-count] + latest)
        if self._unchecked is None:
            return outcome, to_arrays(finite)[0]
        self._unchecked.append(finite)
        return outcome, True


def _encode(model: Adapter, frames: tf.Tensor, blank: bool) -> list[tf.Tensor]:
    return [tf.zeros_like(each) if blank else each for each in model.encode(frames)]


def _match(
    model: Adapter, frames: tf.Tensor, *known: tf.Tensor, backward: bool, from_start: bool
) -> list[tf.Tensor]:
    """`with_finite` of all matches, and then the last frame's features.

    `known` are the features of the clip's first frame, if needed, and of the frame before these.
    """
    later = model.encode(frames)
    earlier = [tf.concat([k, f[:-1]], 0) for k, f in zip(known[-len(later) :], later, strict=True)]
    sources = [earlier]
    if from_start:
        sources.append(
            [tf.broadcast_to(k, tf.shape(f)) for k, f in zip(known, later, strict=False)]
        )
    matches = [way for s in sources for way in [(s, later), (later, s)][: 1 + backward]]
    first, second = (
        [tf.concat(feature, 0) for feature in zip(*side, strict=True)]
        for side in zip(*matches, strict=True)
    )
    result = model.match(first, second, size_of(frames))
    return [*with_finite(result), *(feature[-1:] for feature in later)]


def _copies(frames: Iterable[tuple[TensorLike, Any]]) -> Iterator[_Frame]:
    size = None
    for number, (given, note) in enumerate(frames):
        frame = as_batch(given, f"frame {number}")
        if len(frame) > 1:
            raise ValueError(f"frame {number} must be one frame, got shape {frame.shape}")
        if size not in (None, frame.shape[1:3]):
            raise ValueError(
                f"the frames differ in size: frame {number} is {frame.shape[1:3]}, and those "
                f"before it are {size}"
            )
        size = frame.shape[1:3]
        yield _Frame(number, copy_of(frame), note)


def _in_range(frame: _Frame) -> _Frame:
    check_range(frame.pixels, f"frame {frame.number}")
    return frame


def _layout(frame: _Frame) -> tuple[int, np.dtype]:
    return frame.pixels.shape[-1], frame.pixels.dtype


def _each(batch: tf.Tensor) -> list[tf.Tensor]:
    return [batch] if len(batch) == 1 else _split(batch, count=len(batch))


_split = graph(lambda batch, count: tf.split(batch, count))
_repeated = graph(lambda frame, count: tf.concat([frame] * count, 0))
