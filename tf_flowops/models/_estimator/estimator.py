"""Flow for frames that are held as arrays."""

import contextlib
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import _contract, geometry, viz
from tf_flowops._core.arguments import TensorLike, integer
from tf_flowops._core.files import PathLike
from tf_flowops.models._estimator import clip, runner
from tf_flowops.models._estimator.chain import Chain, Computed
from tf_flowops.models._estimator.device import current_device, graph, on_host
from tf_flowops.models._estimator.frames import (
    as_batch,
    as_type,
    copy_of,
    upload,
)
from tf_flowops.models._estimator.in_between import InBetween, checked_times, in_between
from tf_flowops.models._estimator.overlap import overlapped
from tf_flowops.models._estimator.program import Carried, Flows, Model, Pairs, Task
from tf_flowops.models._estimator.scaled import flows_of, memory_explained
from tf_flowops.models._load import load

_BATCH_PIXELS = 2**23  # four 1080p frames
_LARGEST_BATCH = 8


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


class Estimator:
    """Runs a model on arrays, in the fastest way for the job.

    Frames are [H, W] or [H, W, C], grey, RGB or RGBA, and hold uint8, uint16, or floats in [0, 1].

    Args:
        model: what `models.load` takes, a Keras model, or any function of `[first, second]`.
        scale: resizes the frames for the model. The results have the frames' own size and pixels.
        xla: True compiles every shape with XLA, and False none. The default compiles a GPU's long
            jobs.
        half: whether a compiled job may use half precision, which it does while the flow stays
            within 0.02 pixels of float32's on average.
        batch_size: how many pairs of a clip run together. The default suits the device.
        options: further arguments of the model, such as `iterations` and `uncertainty`.
    """

    def __init__(
        self,
        model: Model | PathLike = "default",
        *,
        scale: float = 1.0,
        xla: bool | None = None,
        half: bool = True,
        batch_size: int | None = None,
        **options: Any,
    ) -> None:
        if not 0 < scale < math.inf:
            raise ValueError(f"scale must be a positive number, got {scale}")
        self.model: Model = model if callable(model) else load(model)
        self._wishes = runner.Wishes(xla, half, scale)
        self._batch_size = batch_size if batch_size is None else integer("batch_size", batch_size)
        self._options = options

    @property
    def scale(self) -> float:
        """By how much frames are resized for the model."""
        return self._wishes.scale

    @property
    def has_uncertainty(self) -> bool:
        """Whether the model tells its uncertainty."""
        return _contract.offers(self.model).uncertainty

    def __call__(self, first: TensorLike, second: TensorLike, **options: Any) -> Any:
        """As `models.estimate`. `options` add to the estimator's own."""
        task, arrays = _task(self._options | options)
        is_keras = isinstance(self.model, keras.Model)
        if task.options.get("uncertainty") and is_keras and not self.has_uncertainty:
            raise ValueError(f"a {type(self.model).__name__} gives no uncertainty")
        pairs = _sent(_checked_pair(first, second))._replace(arrays=arrays)
        flows, _ = flows_of(self.model, self._wishes, task, pairs, fetch=True)
        part = slice(None) if np.ndim(first) == 4 else 0
        flow = on_host(flows.forward)[part].copy()
        return (
            flow if flows.uncertainty is None else (flow, on_host(flows.uncertainty)[part].copy())
        )

    def stream(
        self,
        frames: Iterable[TensorLike],
        *,
        backward: bool = False,
        uncertainty: bool = False,
        picture: bool = False,
        max_magnitude: float | None = None,
        flow: bool = True,
        total: int | None = None,
    ) -> Iterator[PairFlow]:
        """Yields the results for each successive pair of frames, in order and in bounded memory.

        It reads a few batches ahead. If `frames` raises an error, the pairs before it come first.

        Args:
            frames: of one size.
            backward: also gives `backward` and `occluded`.
            uncertainty: also gives `uncertainty`, if the model has it.
            picture: also gives `picture`.
            max_magnitude: the pictures' colour scale, as in `viz.flow_to_image`.
            flow: False leaves `forward` and `backward` on the device, which saves their copies.
            total: about how many pairs will come, if `frames` has no length. It tells whether XLA
                will pay.
        """
        if max_magnitude is not None and not max_magnitude > 0:
            raise ValueError(f"max_magnitude must be positive, got {max_magnitude}")
        rim = [] if max_magnitude is None else [tf.constant(float(max_magnitude))]

        def finish(computed: Computed) -> list[PairFlow]:
            flows = computed.flows
            wanted = {
                "forward": flows.forward if flow else None,
                "backward": flows.backward if flow else None,
                "occluded": _occluded(flows.forward, flows.backward) if backward else None,
                "uncertainty": flows.uncertainty,
                "picture": _picture(flows.forward, *rim) if picture else None,
            }
            return _fetch(len(computed.batch.notes), **wanted)

        task = self._streamed(uncertainty)._replace(backward=backward, chained=True)
        total = total or max(operator.length_hint(frames) - 1, 0)
        return self._clip(((frame, None) for frame in frames), task, total, finish)

    def stream_pairs(
        self, pairs: Iterable[Sequence[TensorLike]], *, total: int | None = None
    ) -> Iterator[PairFlow]:
        """As `stream`, for unrelated pairs `(first, second)`, whose sizes may change."""
        task, total = self._streamed(False), total or operator.length_hint(pairs)
        done = itertools.count()

        def compute(sent: Pairs) -> Flows:
            return flows_of(self.model, self._wishes, task, sent, None, _left(total, next(done)))[0]

        def finish(flows: Flows) -> list[PairFlow]:
            return _fetch(len(flows.forward), forward=flows.forward, uncertainty=flows.uncertainty)

        checked = itertools.starmap(_checked_pair, pairs)
        return _each(overlapped(checked, current_device(), _sent, compute, finish))

    def interpolate(
        self,
        frames: Iterable[tuple[TensorLike, Sequence[float]]],
        *,
        cuts: bool = True,
        total: int | None = None,
    ) -> Iterator[InBetween]:
        """As `stream`, but yields the new frames between each successive pair.

        Each item is `(frame, times)`: a frame, and the times from 0 to 1 at which to make frames
        between the one before and it. The first frame's times are not used. With `cuts=False` no
        pair is taken for a scene cut.
        """

        def finish(computed: Computed) -> list[InBetween]:
            batch, first, second, flows = computed
            tensors = first, second, flows.forward, flows.backward
            return in_between(tensors, batch.notes, tf.as_dtype(batch.frames.dtype), cuts)

        task = self._streamed(False)._replace(backward=True, chained=True)
        total = total or max(operator.length_hint(frames) - 1, 0)
        return self._clip(((f, checked_times(times)) for f, times in frames), task, total, finish)

    def _streamed(self, uncertainty: bool) -> Task:
        options = dict(self._options)
        if (options.pop("uncertainty", False) or uncertainty) and self.has_uncertainty:
            options["uncertainty"] = True
        task, arrays = _task(options)
        if arrays:
            raise ValueError(f"{', '.join(arrays)} is for one pair, not for a stream of them")
        return task

    def _clip(
        self,
        noted_frames: Iterable[tuple[TensorLike, Any]],
        task: Task,
        total: int,
        finish: Callable[[Computed], list[Any]],
    ) -> Iterator[Any]:
        device = current_device()

        def batch_size(frame: np.ndarray) -> int:
            if self._batch_size or "GPU" not in device or not isinstance(self.model, keras.Model):
                return self._batch_size or 1
            pixels = math.prod(frame.shape[1:3]) * max(self.scale, 1) ** 2 * (1 + task.backward)
            return max(
                1, min(int(_BATCH_PIXELS // pixels), _LARGEST_BATCH, total or _LARGEST_BATCH)
            )

        def run(pairs: Pairs, carried: Carried | None, done: int) -> tuple[Flows, Carried | None]:
            return flows_of(self.model, self._wishes, task, pairs, carried, _left(total, done))

        def finish_or_explain(computed: Computed) -> list[Any]:
            with memory_explained(computed.batch.frames.shape[1:3]):
                return finish(computed)

        chain, batches = Chain(run), clip.batches(noted_frames, batch_size)
        return _each(overlapped(batches, device, chain.send, chain.compute, finish_or_explain))


def estimate(
    model: Model, first: TensorLike, second: TensorLike, *, scale: float = 1.0, **options: Any
) -> Any:
    """The flow from `first` to `second`, as a float32 array [H, W, 2] or [N, H, W, 2].

    A Keras model is compiled once, and later changes to its weights are seen. With
    `uncertainty=True` the result is `(flow, uncertainty)`.

    Args:
        model: a flow model, or any function of `[first, second]`.
        first, second: frames [H, W], [H, W, C] or [N, H, W, C] that are grey, RGB or RGBA. They
            hold uint8, uint16, or floats in [0, 1].
        scale: resizes the frames for the model. The flow has the frames' own size and pixels.
        options: those of `Estimator`, and further arguments of the model, such as `iterations`
            and `initial_flow`.
    """
    return Estimator(model, scale=scale, **options)(first, second)


def _task(options: dict[str, Any]) -> tuple[Task, dict[str, tf.Tensor]]:
    """Parts the options that a trace fixes from the arrays that it is given."""
    constants, arrays = {}, {}
    for name, value in sorted(options.items()):
        if name == "initial_flow" and value is not None:
            value = np.asarray(value, np.float32)
            arrays[name] = tf.constant(value[None] if value.ndim == 3 else value)
        elif isinstance(value, np.ndarray) or tf.is_tensor(value):
            arrays[name] = tf.convert_to_tensor(value)
        else:
            constants[name] = value
    return Task(constants), arrays


def _checked_pair(first: TensorLike, second: TensorLike) -> list[np.ndarray]:
    frames = as_batch(first, "first"), as_batch(second, "second")
    if frames[0].shape[:3] != frames[1].shape[:3]:
        raise ValueError(f"the frames differ in size: {np.shape(first)} and {np.shape(second)}")
    return [copy_of(batch) for batch in frames]


def _sent(frames: list[np.ndarray]) -> Pairs:
    first, second = upload({"first": frames[0], "second": frames[1]})
    return Pairs(first, second, {})


def _left(total: int, done: int) -> int | None:
    return total - done if done < total else None


def _fetch(count: int, **tensors: tf.Tensor | None) -> list[PairFlow]:
    arrays = {name: on_host(tensor) for name, tensor in tensors.items() if tensor is not None}
    return [PairFlow(**{name: a[i].copy() for name, a in arrays.items()}) for i in range(count)]


def _each(batches: Any) -> Iterator[Any]:
    with contextlib.closing(batches):
        for batch in batches:
            yield from batch


_occluded = graph(geometry.occluded_by_consistency)


@graph
def _picture(flow: tf.Tensor, max_magnitude: tf.Tensor | None = None) -> tf.Tensor:
    return as_type(viz.flow_to_image(flow, max_magnitude=max_magnitude), tf.uint8)
