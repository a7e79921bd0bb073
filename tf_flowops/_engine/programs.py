"""A function of tensors that runs as a graph at once, and with XLA when that has compiled it."""

import contextlib
import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flowops import _native
from tf_flowops._engine import store
from tf_flowops._engine.devices import Device, of_any_size
from tf_flowops._engine.functions import arithmetic, trace
from tf_flowops._native.tf_internals import is_deterministic
from tf_flowops._native.xla import is_on_disk, quick_compilation, quick_first_run

_LONG_ON_A_GPU, _LONG_ON_A_CPU = 256, 64  # pairs
_A_FEW = 16  # pairs, after which a job of unknown length counts as long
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
    done: int = 0  # pairs
    compiled: Future[None] | None = None
    is_loaded: bool = False  # from XLA's cache, which is quicker than starting the graph
    has_run: bool = False  # as a graph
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
        device = job.device.name
        with self._lock:
            size, is_own = self._size(job, tensors)
            if size.function is None:
                return self._work(*tensors)
            if is_own and not size.compiled and job.compiles(size.done):
                size.is_loaded = not size.has_run and is_on_disk(size.function.name)
                is_slow = bool(self._variables) and not size.is_loaded
                size.compiled = _compiler.submit(_compile, size.function, tensors, device, is_slow)
                _compilations.add(size.compiled)
            size.done += max(len(tensors[0]), 1)
        if size.compiled and job.xla is not False and (job.xla or not size.has_failed):
            try:
                if (results := _run_compiled(size, job, tensors)) is not None:
                    return results
            except Exception:
                if job.xla:
                    raise
                size.has_failed = True  # a fault of the work's own recurs in the graph
        if not size.has_run:
            with self._lock, _compiling(), quick_first_run(size.function.nodes, device):
                size.has_run = True
                return size.function.run(tensors)
        return size.function.run(tensors)

    def _size(self, job: Job, tensors: Sequence[tf.Tensor]) -> tuple[_Size, bool]:
        """What runs on tensors of this size, and whether it serves no other."""
        setting = job.device, arithmetic()
        own = specs = tuple((tuple(tensor.shape), tensor.dtype) for tensor in tensors)
        is_spare = len(self._sizes) < _OWN_SIZES or job.compiles()
        if not (is_spare or (setting, own) in self._sizes):
            specs = tuple(map(of_any_size, tensors))
        if (setting, specs) not in self._sizes:
            self._sizes[setting, specs] = _Size(self._function(specs, setting))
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


_compiler = ThreadPoolExecutor(4, "XLA")
_compilations: weakref.WeakSet[Future[None]] = weakref.WeakSet()
_turn = threading.Condition()
_under_way: list[bool] = []  # whether each is slow, as a model's is


@contextlib.contextmanager
def _compiling(is_slow: bool = False) -> Iterator[None]:
    """That can break the recording of a CUDA graph, so meanwhile no compiled program runs."""
    with _turn:
        _under_way.append(is_slow)
        _turn.notify_all()
    try:
        yield
    finally:
        with _turn:
            _under_way.remove(is_slow)
            _turn.notify_all()


def _compile(function: Any, tensors: Sequence[tf.Tensor], device: str, is_slow: bool) -> None:
    if any(each.dtype == tf.resource and each.device != device for each in function.captured):
        raise ValueError(f"XLA needs the model's weights on {device}")
    with _compiling(is_slow), tf.device(device), quick_compilation():
        function.compile(tensors)


def _run_compiled(size: _Size, job: Job, tensors: Sequence[tf.Tensor]) -> Any:
    """None while the graph must do."""
    # Under op determinism, the clock must not decide which pair is the first to get XLA.
    must, may = job.xla or is_deterministic(), size.is_loaded and not size.has_run
    if not (size.compiled and (must or may or size.compiled.done())):
        return None
    size.compiled.result()
    with _turn:
        _turn.wait_for(lambda: not (_under_way and (must or (may and not any(_under_way)))))
        return None if _under_way else size.function.run_compiled(tensors)


def compilations_done() -> None:
    """Waits for those that have been asked for."""
    wait(list(_compilations))
