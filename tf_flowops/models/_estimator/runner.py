"""Chooses how a model runs: in a graph or with XLA, and in float32 or half precision."""

import dataclasses
import functools
import statistics
import threading
import time
import weakref
from collections.abc import Hashable
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from tensorflow.python.framework.config import is_op_determinism_enabled

from tf_flowops import _native
from tf_flowops._core.fields import length
from tf_flowops.models._base import FlowModel
from tf_flowops.models._estimator.device import on_host
from tf_flowops.models._estimator.program import (
    Carried,
    Flows,
    Model,
    Pairs,
    Program,
    Task,
    run_eagerly,
)

# XLA is due after this many batches of a shape, or at once for a job known to have this many pairs.
_BATCHES_BEFORE_XLA = 16
_LONG_JOB = 256
# A CPU's faster way depends on the model and the cores. XLA gets a trial after this long.
_SECONDS_BEFORE_TRIAL = 30
_TRIAL_BATCHES = 4
# TensorFlow never frees what XLA compiled, so each further shape must earn it by this much more.
_RELUCTANCE = 4
_MOST_PLANS = 8
_HALF_DRIFT = 0.02  # of the frames' own pixels, on average
_MOST_BATCHES_BETWEEN_CHECKS = 128


class Wishes(NamedTuple):
    xla: bool | None
    half: bool
    scale: float


@dataclasses.dataclass
class _Plan:
    """What is known about one task on one shape."""

    may_compile: bool
    may_halve: bool
    on_trial: bool = False  # XLA has yet to prove faster
    seconds: float = 0.0
    graph_seconds: list[float] = dataclasses.field(default_factory=list)  # of the latest batches
    xla_seconds: list[float] = dataclasses.field(default_factory=list)
    graph: Program | None = None
    compiled: Program | None = None
    batches: int = 0
    pairs: int = 0
    next_check: int = 0
    checks: int = 0
    total_drift: float = 0.0

    def note(self, seconds: float) -> None:
        """Takes a batch's time, and ends the trial once XLA has had its turn."""
        self.seconds += seconds
        if self.compiled:
            self.xla_seconds.append(seconds)
        else:
            self.graph_seconds = [*self.graph_seconds, seconds][-_TRIAL_BATCHES:]
        if len(self.xla_seconds) == _TRIAL_BATCHES:
            self.on_trial = False
            # A way's first batch also traces or compiles it.
            graph, xla = (statistics.median(s[1:]) for s in (self.graph_seconds, self.xla_seconds))
            if graph <= xla:
                self.compiled, self.may_compile = None, False


class _Runner:
    """The programs of one model, which it is handed each time so as not to keep it alive."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self._plans: dict[tuple[Hashable, ...], _Plan] = {}
        self._any_size: dict[Hashable, Program | None] = {}
        self._compilations = 0

    def run(
        self,
        model: keras.Model,
        task: Task,
        pairs: Pairs,
        carried: Carried | None,
        wishes: Wishes,
        pairs_left: int | None,
        fetch: bool,
    ) -> tuple[Flows, Carried | None]:
        device = pairs.second.device
        job = (repr(task), tuple(pairs.arrays), _settings(model), device)
        key = (job, wishes, tuple(tensor.shape for tensor in tf.nest.flatten(pairs)))
        plan = self._plans.pop(key, None) or _new_plan(model, device, wishes)
        _remember(self._plans, key, plan)
        is_due = wishes.xla or self._is_long(plan, pairs_left)
        plan.batches += 1
        plan.pairs += pairs.first.shape[0]
        start = time.perf_counter()
        result = self._follow(plan, is_due, model, task, pairs, carried, wishes, job, fetch)
        if plan.on_trial and plan.may_compile:
            plan.note(time.perf_counter() - start)
        return result

    def _follow(
        self,
        plan: _Plan,
        is_due: bool,
        model: keras.Model,
        task: Task,
        pairs: Pairs,
        carried: Carried | None,
        wishes: Wishes,
        job: Hashable,
        fetch: bool,
    ) -> tuple[Flows, Carried | None]:

        def exactly(carried: Carried | None) -> tuple[Flows, Carried | None]:
            plan.graph = plan.graph or self._graph(model, task, pairs, job)
            if plan.graph is None:
                plan.may_compile = False
                return run_eagerly(model, task, pairs), None
            return plan.graph(pairs, carried, fetch)

        if plan.compiled:
            flows, carried = plan.compiled(pairs, carried, fetch)
        elif plan.may_compile and is_due:
            try:
                program = Program(model, task, pairs, xla=True, half=plan.may_halve)
                flows, carried = program(pairs, None, fetch)
            except Exception:
                if wishes.xla and not plan.may_halve:
                    raise
                # Not every model can be cloned or compiled. A real fault is raised again below.
                plan.may_compile, plan.may_halve = plan.may_halve, False
                return exactly(None)
            plan.compiled = program
            self._compilations += 1
        else:
            return exactly(carried)

        if plan.may_halve and (plan.batches >= plan.next_check or not on_host(flows.finite)):
            exact = exactly(None)
            plan.checks += 1
            # The first checks come sooner, as many clips open on black frames that prove nothing.
            plan.next_check = plan.batches + min(8 * plan.checks**2, _MOST_BATCHES_BETWEEN_CHECKS)
            drift = tf.reduce_mean(length(flows.forward - exact[0].forward))
            plan.total_drift += float(drift) / wishes.scale
            if not (plan.total_drift <= _HALF_DRIFT * plan.checks and on_host(flows.finite)):
                plan.compiled, plan.may_halve = None, False
                self._compilations -= 1  # float32 takes its place at the next batch
                return exact
        return flows, carried

    def _is_long(self, plan: _Plan, pairs_left: int | None) -> bool:
        reluctance = _RELUCTANCE**self._compilations
        if plan.on_trial:
            is_late = plan.seconds >= _SECONDS_BEFORE_TRIAL * reluctance
            return is_late and plan.batches >= _TRIAL_BATCHES
        if pairs_left is None:
            return plan.batches >= _BATCHES_BEFORE_XLA * reluctance
        return plan.pairs + pairs_left >= _LONG_JOB * reluctance

    def _graph(self, model: keras.Model, task: Task, pairs: Pairs, job: Hashable) -> Program | None:
        """The first shape gets a graph of its own, which is the quickest. All others share one."""
        shapes = sum(key[0] == job for key in self._plans)
        if shapes > 1 and job not in self._any_size:
            _remember(self._any_size, job, _try_tracing(model, task, pairs, any_size=True))
        return self._any_size.get(job) or _try_tracing(model, task, pairs, any_size=False)


_runners: weakref.WeakKeyDictionary[keras.Model, _Runner] = weakref.WeakKeyDictionary()


def run(
    model: Model,
    task: Task,
    pairs: Pairs,
    carried: Carried | None,
    wishes: Wishes,
    pairs_left: int | None,
    fetch: bool,
) -> tuple[Flows, Carried | None]:
    """The flows of a batch, and what the next batch of a chained task can use again."""
    if not isinstance(model, keras.Model):
        return run_eagerly(model, task, pairs), None
    runner = _runners.setdefault(model, _Runner())
    with runner.lock:
        return runner.run(model, task, pairs, carried, wishes, pairs_left, fetch)


def _new_plan(model: keras.Model, device: str, wishes: Wishes) -> _Plan:
    on_gpu = "GPU" in device
    has_kernels = bool(_native.cuda_architectures) or not on_gpu
    wants_xla = model.supports_jit if wishes.xla is None else wishes.xla
    can_halve = isinstance(model, FlowModel) and model.compute_dtype == "float32"
    on_trial = not on_gpu and wishes.xla is None
    if on_trial and is_op_determinism_enabled():  # the clock would decide the last bits
        return _Plan(may_compile=False, may_halve=False)
    may_halve = wishes.half and can_halve and _gains_from_half(device)
    return _Plan(has_kernels and wants_xla, may_halve, on_trial)


@functools.cache
def _gains_from_half(device: str) -> bool:
    gpus = tf.config.get_visible_devices("GPU") if "GPU" in device else []
    details = map(tf.config.experimental.get_device_details, gpus)
    return bool(gpus) and all(gpu.get("compute_capability", (0, 0)) >= (7, 0) for gpu in details)


def _try_tracing(model: keras.Model, task: Task, pairs: Pairs, any_size: bool) -> Program | None:
    try:
        return Program(model, task, pairs, any_size=any_size)
    except Exception:  # it needs its sizes or its values. A real fault recurs when run eagerly.
        return None


def _settings(model: keras.Model) -> Hashable:
    """What a trace would freeze: attributes such as `iterations`, and which variables there are."""
    plain = [item for item in vars(model).items() if isinstance(item[1], int | float | str)]
    return *(item for item in plain if item[0][0] != "_"), *map(id, model.weights)


def _remember(cache: dict[Any, Any], key: Hashable, value: Any) -> None:
    cache[key] = value
    if len(cache) > _MOST_PLANS:
        del cache[next(iter(cache))]
