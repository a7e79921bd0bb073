"""A model's programs, in the precision that suits the device and for as long as they hold."""

import contextlib
import dataclasses
import functools
import math
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import keras
import tensorflow as tf

from tf_flowops import geometry
from tf_flowops._contract import Adapter, Model, Result, offers
from tf_flowops._core.fields import as_xy, size_of
from tf_flowops._engine.devices import Device, graph
from tf_flowops._engine.frames import BadFramesError, check_size, in_channels
from tf_flowops._engine.programs import Job, Program
from tf_flowops._engine.state import State

_MOST_PROGRAMS = 8  # of one model
_TINY = 192 * 256  # pixels
_HALF_CAPABILITY = (7, 0)  # the first GPUs with tensor cores
_KEPT = "_self_programs"  # on the model, since they refer to it. Keras saves no such attribute.
_lock = threading.RLock()

Outcome = TypeVar("Outcome")
Work = Callable[..., list[tf.Tensor]]  # of an adapter, tensors, and constants by name


class Flows(NamedTuple):
    """Between two frames, in their own pixels. What was not asked for is None."""

    forward: tf.Tensor  # [N, H, W, 2]
    uncertainty: tf.Tensor | None = None  # [N, H, W]
    backward: tf.Tensor | None = None
    backward_uncertainty: tf.Tensor | None = None


@dataclasses.dataclass(frozen=True)
class Network:
    """A model with the user's wishes, as `Estimator` describes them."""

    model: Model
    options: dict[str, Any]
    scale: float = 1.0
    xla: bool | None = None
    half: bool = True

    def job(self, device: Device, size: Sequence[Any], left: int = 0) -> Job:
        # On a CPU, XLA is slower on tiny frames, and many times slower for some ops that we avoid.
        is_ours = type(self.model).__module__.startswith("tf_flowops.")
        may_gain = device.capability or (is_ours and math.prod(self.seen_size(size)) >= _TINY)
        is_barred = self.xla is None and not (
            may_gain and getattr(self.model, "supports_jit", True)
        )
        return Job(device, False if is_barred else self.xla, max(left, 0))

    def seen(self, frames: tf.Tensor) -> tf.Tensor:
        """Frames with any channels, as the model gets them."""
        size, frames = size_of(frames), in_channels(frames, 3)
        scaled = self.seen_size(size)
        return frames if scaled == size else _resized(frames, tf.constant(scaled))

    def seen_size(self, size: Sequence[Any]) -> tuple[int, ...]:
        scaled = tuple(max(1, round(extent * self.scale)) for extent in size)
        check_size(scaled, f"a frame at scale {self.scale:g}")
        return scaled

    def restored(self, fields: list[tf.Tensor], count: int, size: Sequence[Any]) -> list[tf.Tensor]:
        """The flow of `count` pairs, and any uncertainty, in the pixels of frames of `size`."""
        scaled, shape = self.seen_size(size), fields[0].shape
        if shape != (count, *scaled, 2):
            raise ValueError(
                f"the model must return flow of shape {[count, *scaled, 2]}, got {shape}"
            )
        return fields if scaled == size else [_restored(f, tf.constant(size)) for f in fields]

    def halves(self, device: Device) -> bool:
        """Whether half precision is wanted there. TF32 is as coarse."""
        is_coarse = tf.config.experimental.tensor_float_32_execution_enabled()
        return self.half and is_coarse and (device.capability or (0, 0)) >= _HALF_CAPABILITY

    def attempt(
        self, device: Device, compute: Callable[["Runner"], tuple[Outcome, Any]]
    ) -> Outcome:
        """`compute` also says whether its flow is finite. Where half precision fails, it ends."""
        kept = _kept_by(self.model)
        halves = self.halves(device)
        if halves and kept and kept.may_halve:
            try:
                outcome, is_finite = compute(Runner(self.model, self.options, kept, True))
                if is_finite:
                    return outcome
            except (tf.errors.ResourceExhaustedError, BadFramesError):
                raise
            except Exception:  # a fault of the model's own recurs below
                pass
        outcome, is_finite = compute(Runner(self.model, self.options, kept, False))
        if not is_finite:
            raise ValueError("the model returned NaN or infinite values")
        if halves and kept:
            kept.may_halve = False
        return outcome

    @contextlib.contextmanager
    def memory_explained(self, size: Sequence[int]) -> Iterator[None]:
        try:
            yield
        except tf.errors.ResourceExhaustedError as error:
            height, width = self.seen_size(size)
            message = f"too little memory for frames of {width}x{height}: try a smaller scale"
            raise tf.errors.ResourceExhaustedError(None, None, message) from error


class _Kept:
    """The programs for one state of a model."""

    def __init__(self, model: keras.Model, state: State) -> None:
        self.model, self.state, self.may_halve = model, state, offers(model).half
        self.programs: dict[Hashable, Program] = {}

    @functools.cached_property
    def twin(self) -> keras.Model:
        twin = self.model.clone(dtype="mixed_float16")
        if State(twin).likeness != self.state.likeness:
            raise ValueError("the model was changed in a way that its config does not hold")
        return twin

    @contextlib.contextmanager
    def tracing(self, half: bool) -> Iterator[None]:
        """What a trace itself changes, as by building a layer, outdates nothing."""
        with _lock:
            if half:
                _ = self.twin  # whose variables must not be made inside the trace
            try:
                yield
            finally:
                self.state = State(self.model)


def _kept_by(model: Model) -> _Kept | None:
    if not isinstance(model, keras.Model):
        return None
    with _lock:
        if _KEPT not in vars(model):
            object.__setattr__(model, _KEPT, [])
        holder = vars(model)[_KEPT]
        if not (holder and holder[0].state.is_current()):
            state = State(model)
            if holder and _identity(holder[0].state) == _identity(state):
                holder[0].state = state
            else:
                holder[:] = [_Kept(model, state)]
        return holder[0]


def _identity(state: State) -> Hashable:
    return state.digest, *map(id, state.variables)


class Runner(NamedTuple):
    """Runs a model as it is now, in one precision. Only an equal runner can use its features."""

    model: Model
    options: dict[str, Any]
    kept: _Kept | None
    half: bool

    def __call__(self, work: Work, job: Job, *tensors: tf.Tensor, **constants: Hashable) -> Any:
        if self.kept is None:
            return self._apply(work, constants, *tensors)
        options, programs = State(self.options), self.kept.programs
        key = (work.__qualname__, options.digest, *constants.items(), self.half)
        with _lock:
            state = self.kept.state
            programs[key] = found = programs.pop(key, None) or Program(
                functools.partial(self._apply, work, constants),
                state.variables,
                (state.digest, key) if state.is_portable and options.is_portable else None,
                functools.partial(self.kept.tracing, self.half),
            )
            if len(programs) > _MOST_PROGRAMS:
                del programs[next(iter(programs))]
        return found(job, *tensors)

    def _apply(self, work: Work, constants: dict[str, Any], *tensors: tf.Tensor) -> Any:
        if not (self.half and self.kept):
            return work(Adapter(self.model, **self.options), *tensors, **constants)
        twin, values = self.kept.twin, [weight.value for weight in self.model.weights]
        with keras.StatelessScope(list(zip(twin.weights, values, strict=True))):
            return work(Adapter(twin, **self.options), *tensors, **constants)


def with_finite(result: Result) -> list[tf.Tensor]:
    """Whether all of a result is finite, and then its fields."""
    fields = [field for field in result if field is not None]
    return [tf.math.is_finite(sum(tf.reduce_sum(field) for field in fields)), *fields]


@graph
def _resized(frames: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return geometry.resize_image(frames, [size[0], size[1]])


@graph
def _restored(field: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    extents = [size[0], size[1]]
    if field.shape.rank == 4:
        return geometry.resize_flow(field, extents)
    growth = tf.reduce_mean(as_xy(extents) / as_xy(size_of(field[..., None])))
    return geometry.resize_image(field[..., None], extents)[..., 0] * growth
