"""Flow for frames that are held as arrays."""

import functools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import _contract, _engine, clips
from tf_flowops._contract import Model
from tf_flowops._core.arguments import TensorLike, choice, integer
from tf_flowops._core.files import PathLike
from tf_flowops.clips import InBetween, PairFlow, Pose, Track
from tf_flowops.geometry import KINDS
from tf_flowops.models._load import load

_LARGEST_KEPT_BLOCK = (32 << 20) - (64 << 10)  # bytes


class Estimator:
    """Runs a model on arrays, in the fastest way for the job.

    Frames are [H, W] or [H, W, C], grey, RGB or RGBA, and hold uint8, uint16, or floats in [0, 1].

    Args:
        model: what `models.load` takes, a Keras model, or any function of `[first, second]`.
        scale: resizes the frames for the model. The results have the frames' own size and pixels.
        xla: True waits for XLA to compile every size, and False compiles none. By default a GPU's
            long jobs are compiled in the background.
        half: whether a model that is `safe_in_half` runs in half precision on a GPU.
        batch_size: the most pairs of a clip that run together. The default suits the device.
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
        self._wishes = scale, xla, half
        self._batch_size = batch_size if batch_size is None else integer("batch_size", batch_size)
        self._options = options
        _spare_page_faults()

    @property
    def scale(self) -> float:
        """By how much frames are resized for the model."""
        return self._wishes[0]

    @property
    def has_uncertainty(self) -> bool:
        """Whether the model tells its uncertainty."""
        return _contract.offers(self.model).uncertainty

    def __call__(self, first: TensorLike, second: TensorLike, **options: Any) -> Any:
        """As `models.estimate`. `options` add to the estimator's own."""
        constants, arrays = _parted(self._options | options)
        if constants.get("uncertainty") and isinstance(self.model, keras.Model):
            _contract.require_uncertainty(self.model)
        network = _engine.Network(self.model, constants, *self._wishes)
        fields = _engine.flow_of_pair(network, first, second, arrays)
        flow, *uncertainty = fields if np.ndim(first) == 4 else (field[0] for field in fields)
        return (flow, *uncertainty) if uncertainty else flow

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
        read_ahead: bool = True,
    ) -> Iterator[PairFlow]:
        """Yields the results for each successive pair of frames, in order and in bounded memory.

        If `frames` raises an error, the pairs before it come first.

        Args:
            frames: of one size.
            backward: also gives `backward` and `occluded`.
            uncertainty: also gives `uncertainty`, if the model has it.
            picture: also gives `picture`.
            max_magnitude: the pictures' colour scale, as in `viz.flow_to_image`.
            flow: False leaves `forward` and `backward` on the device, which saves their copies.
            total: about how many pairs will come, if `frames` has no length. It tells whether XLA
                will pay.
            read_ahead: whether another thread reads a few batches ahead. With False, a frame is
                read in your thread when its result is asked for, as suits a live camera.
        """
        stream = self._stream(
            ((frame, None) for frame in frames),
            total or _pairs_in(frames),
            uncertainty=uncertainty,
            backward=backward,
            read_ahead=read_ahead,
        )
        return clips.pair_flows(stream, flow, picture, max_magnitude)

    def stream_pairs(
        self, pairs: Iterable[Sequence[TensorLike]], *, total: int | None = None
    ) -> Iterator[PairFlow]:
        """As `stream`, for unrelated pairs `(first, second)`, whose sizes may change."""
        total = total or operator.length_hint(pairs)
        results = _engine.flows_of_pairs(self._streamed(False), pairs, total)
        return (
            PairFlow(flow, uncertainty=errors[0][place] if errors else None)
            for flows, *errors in results
            for place, flow in enumerate(flows)
        )

    def interpolate(
        self,
        frames: Iterable[
            tuple[TensorLike, Sequence[float]] | tuple[TensorLike, Sequence[float], float]
        ],
        *,
        cuts: bool = True,
        total: int | None = None,
    ) -> Iterator[InBetween]:
        """As `stream`, but yields the new frames between each successive pair.

        Each item is `(frame, times)`: a frame, and the times from 0 to 1 at which to make frames
        between the one before and it. The first frame's times are not used. If the frames are
        unevenly spaced, add to each item the interval since the one before, in any unit. A pair's
        result waits for the frame after it, which bends the paths. With `cuts=False` no pair is
        taken for a scene cut.
        """
        timed = ((frame, clips.checked_wish(*wish)) for frame, *wish in frames)
        stream = self._stream(timed, total or _pairs_in(frames), backward=True)
        return clips.in_between(stream, self._streamed(False), cuts)

    def track(self, frames: Iterable[TensorLike], *, total: int | None = None) -> Iterator[Track]:
        """As `stream`, but yields for each later frame where the first frame's pixels are in it."""
        options = {"uncertainty": True, "backward": True, "from_start": True}
        noted = ((frame, None) for frame in frames)
        return clips.tracks(self._stream(noted, total or _pairs_in(frames), **options))

    def follow_camera(
        self,
        frames: Iterable[TensorLike],
        *,
        motion: str = "similarity",
        lock: bool = False,
        total: int | None = None,
    ) -> Iterator[Pose]:
        """As `stream`, but yields the camera's pose at each later frame.

        `motion` is a `kind` of `geometry.fit_transform`. With `lock` each frame is also matched
        with the first, so that errors do not add up, and no pair is taken for a scene cut.
        """
        choice("motion", motion, KINDS)

        def flow_between(*pair: tf.Tensor) -> tf.Tensor:
            (step,) = self._stream(((frame, None) for frame in pair), 1, read_ahead=False)
            return step.flows.forward

        noted = ((frame, None) for frame in frames)
        stream = self._stream(noted, total or _pairs_in(frames), from_start=lock)
        return clips.poses(stream, motion, flow_between)

    def _stream(
        self,
        frames: Iterable[tuple[TensorLike, Any]],
        total: int,
        uncertainty: bool = False,
        **options: bool,
    ) -> _engine.Stream:
        network = self._streamed(uncertainty)
        return _engine.Stream(network, frames, total=total, batch_size=self._batch_size, **options)

    def _streamed(self, uncertainty: bool) -> _engine.Network:
        constants, arrays = _parted(self._options)
        if arrays:
            raise ValueError(f"{', '.join(arrays)} is for one pair, not for a stream of them")
        if (constants.pop("uncertainty", False) or uncertainty) and self.has_uncertainty:
            constants["uncertainty"] = True
        return _engine.Network(self.model, constants, *self._wishes)


def estimate(
    model: Model, first: TensorLike, second: TensorLike, *, scale: float = 1.0, **options: Any
) -> Any:
    """The flow from `first` to `second`, as a float32 array [H, W, 2] or [N, H, W, 2].

    A Keras model is traced once, and later changes to it are seen. With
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


@functools.cache
def _spare_page_faults() -> None:
    """glibc keeps freed memory up to twice its largest block, and else maps pages for each pair."""
    np.empty(_LARGEST_KEPT_BLOCK, np.uint8)


def _parted(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, tf.Tensor]]:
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
    return constants, arrays


def _pairs_in(frames: Iterable[Any]) -> int:
    return max(operator.length_hint(frames) - 1, 0)
