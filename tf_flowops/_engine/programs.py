"""A function of tensors that runs as a graph at once, and with XLA when that has compiled it."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flowops import _native
from tf_flowops._engine import store
from tf_flowops._engine.devices import Device, of_any_size
from tf_flowops._engine.functions import arithmetic, trace
from tf_flowops._native.tf_internals import is_deterministic
from tf_flowops._native.xla import quick_compilation, quick_first_run

_LONG_ON_A_GPU, _LONG_ON_A_CPU = 256, 64  # pairs
_A_FEW = 16  # pairs. A job of unknown length counts as long once it has had these.
_OWN_SIZES = 4  # later sizes share one graph, unless their job is known to be long


class Job(NamedTuple):
    """All that decides how a program runs."""

    device: Device
    xla: bool | None = None  # the user's wish
    left: int = 0  # the pairs to come, where they are known

    def is_long(self, done: int = 0) -> bool:
        """After that many pairs of one size."""
        long = _LONG_ON_A_GPU if self.device.capability else _LONG_ON_A_CPU
        return done + self.left >= long if self.left else done >= _A_FEW

    def compiles(self, done: int = 0) -> bool:
        if self.device.capability and not _native.cuda_architectures:
            return False
        return self.is_long(done) if self.xla is None else self.xla


@dataclasses.dataclass
class _Size:
    function: Any  # None if the work cannot be traced
    optimised: bool  # as a graph, which takes as long as tracing it and gains up to a tenth
    done: int = 0  # pairs
    compiled: Future[None] | None = None
    has_failed: bool = False  # under XLA


class Program:
    """The first tensor's first axis counts the pairs.

    Args:
        work: takes tensors, and returns a structure of them.
        variables, key: with a `key` that stands for all that `work` does, its traces are kept on
            disk. It then returns a list, and reads no variables but those.
        tracing: gives a context for each trace.
    """

    def __init__(
        self,
        work: Callable[..., Any],
        variables: Sequence[tf.Variable] = (),
        key: Hashable = None,
        tracing: Callable[[], Any] = contextlib.nullcontext,
    ) -> None:
        self._work, self._variables, self._key, self._tracing = work, variables, key, tracing
        self._sizes: dict[Hashable, _Size] = {}
        self._lock = threading.RLock()

    def __call__(self, job: Job, *tensors: tf.Tensor) -> Any:
        with self._lock:
            size, is_own = self._size(job, tensors)
            if size.function is None:
                return self._work(*tensors)
            if is_own and not size.compiled and job.compiles(size.done):
                size.compiled = _compiler.submit(_compile, size.function, tensors, job.device.name)
            is_first, size.done = not size.done, size.done + max(len(tensors[0]), 1)
        if size.compiled and job.xla is not False and (job.xla or not size.has_failed):
            try:
                if (results := _run_compiled(size, job, tensors)) is not None:
                    return results
            except Exception:
                if job.xla:
                    raise
                size.has_failed = True  # a fault of the work's own recurs in the graph
        if not is_first:
            return size.function.run(tensors, size.optimised)
        with _compiling(), quick_first_run():
            return size.function.run(tensors, size.optimised)

    def _size(self, job: Job, tensors: Sequence[tf.Tensor]) -> tuple[_Size, bool]:
        """What runs on tensors of this size, and whether it serves no other."""
        setting = job.device, arithmetic()
        own = specs = tuple((tuple(tensor.shape), tensor.dtype) for tensor in tensors)
        is_spare = len(self._sizes) < _OWN_SIZES or job.compiles()
        if not (is_spare or (setting, own) in self._sizes):
            specs = tuple(map(of_any_size, tensors))
        if (setting, specs) not in self._sizes:
            self._sizes[setting, specs] = _Size(
                self._function(specs, setting), not 0 < job.left < _A_FEW
            )
        return self._sizes[setting, specs], specs == own

    def _function(self, specs: Any, setting: Hashable) -> Any:
        key = self._key and (self._key, specs, setting)
        if key and (function := store.read(key, self._variables)):
            return function
        try:
            with self._tracing():
                function = trace(self._work, [tf.TensorSpec(*spec) for spec in specs])
        except Exception:  # it needs its sizes or its values. A real fault recurs when run eagerly.
            return None
        if key:
            store.write(key, function, self._variables)
        return function


def program(function: Callable[..., Any]) -> Callable[..., Any]:
    """Makes `function(*tensors, **constants)` a `Program`, which takes the job first."""

    @functools.cache
    def with_constants(**constants: Hashable) -> Program:
        return Program(lambda *tensors: function(*tensors, **constants))

    @functools.wraps(function)
    def call(job: Job, *tensors: tf.Tensor, **constants: Hashable) -> Any:
        return with_constants(**constants)(job, *tensors)

    return call


_compiler = ThreadPoolExecutor(1, "XLA")
_turn = threading.Condition()
_under_way = 0


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """That can break the recording of a CUDA graph, so meanwhile no compiled program runs."""
    global _under_way
    with _turn:
        _under_way += 1
    try:
        yield
    finally:
        with _turn:
            _under_way -= 1
            _turn.notify_all()


def _compile(function: Any, tensors: Sequence[tf.Tensor], device: str) -> None:
    if any(each.dtype == tf.resource and each.device != device for each in function.captured):
        raise ValueError(f"XLA needs the model's weights on {device}")
    with _compiling(), tf.device(device), quick_compilation():
        function.compile(tensors)


def _run_compiled(size: _Size, job: Job, tensors: Sequence[tf.Tensor]) -> Any:
    """None while the graph must do."""
    # Under op determinism, the clock must not decide which pair is the first to get XLA.
    waits = job.xla or is_deterministic()
    if not (size.compiled and (waits or size.compiled.done())):
        return None
    size.compiled.result()
    with _turn:
        is_free = _turn.wait_for(lambda: not _under_way, None if waits else 0)
        return size.function.run_compiled(tensors) if is_free else None


def compilations_done() -> None:
    """Waits for those that have been asked for."""
    _compiler.submit(int).result()
