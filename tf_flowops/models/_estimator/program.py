"""A model's work on a batch of pairs, and that work traced or compiled for one shape."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_flowops._core.fields import size_of
from tf_flowops._native.xla import quick_compilation
from tf_flowops.models._estimator.device import of_any_size, to_host, untimed_convolutions

Model = Any  # a Keras model, or any function of `[first, second]`
Features = list[tf.Tensor]


class Task(NamedTuple):
    """What is fixed when a model is traced."""

    options: dict[str, Any]
    backward: bool = False
    chained: bool = False  # each pair starts with the frame that ended the one before


class Pairs(NamedTuple):
    first: tf.Tensor
    second: tf.Tensor
    arrays: dict[str, tf.Tensor]  # the options that change from call to call


class Flows(NamedTuple):
    forward: tf.Tensor
    backward: tf.Tensor | None
    uncertainty: tf.Tensor | None
    finite: tf.Tensor


class Carried(NamedTuple):
    """The features of a batch's last frame, which only the program that made them can use."""

    program: "Program"
    features: Features


def run_eagerly(model: Model, task: Task, pairs: Pairs) -> Flows:
    return _run(model, task, pairs, [])[0]


class Program:
    """A traced model. It reads the model's variables, and keeps no hold on the model itself."""

    def __init__(
        self,
        model: keras.Model,
        task: Task,
        pairs: Pairs,
        *,
        any_size: bool = False,
        xla: bool = False,
        half: bool = False,
    ) -> None:
        self._xla, self._has_run = xla, False
        self._twin = model.clone(dtype="mixed_float16") if half else None

        def trace(work: Callable[..., Any], *specs: Any, xla: bool) -> Any:
            def flow_model(*tensors: Any) -> Any:
                if self._twin is None:
                    return work(model, *tensors)
                values = [weight.value for weight in model.weights]
                with keras.StatelessScope(list(zip(self._twin.weights, values, strict=True))):
                    return work(self._twin, *tensors)

            function = tf.function(flow_model, jit_compile=xla, autograph=False)
            return function.get_concrete_function(*specs)

        spec_of = of_any_size if any_size else tf.TensorSpec.from_tensor
        self._encode, features = None, []
        if task.chained and _calls_in_two_steps(model):
            self._encode = trace(_encode, spec_of(pairs.first[:1]), xla=False)
            features = [tf.TensorSpec(f.shape, f.dtype) for f in self._encode.structured_outputs]
        specs = tf.nest.map_structure(spec_of, pairs)
        self._run = trace(lambda model, *rest: _run(model, task, *rest), specs, features, xla=xla)

    def __call__(self, pairs: Pairs, carried: Carried | None, fetch: bool) -> tuple[Flows, Carried]:
        """`finite` comes back on the host, and with `fetch` all the results do."""
        with contextlib.ExitStack() as settings:
            if not self._has_run:
                settings.enter_context(untimed_convolutions())
                if self._xla:
                    settings.enter_context(quick_compilation())
            if carried and carried.program is self:
                features = carried.features
            else:
                features = self._encode(pairs.first[:1]) if self._encode else []
            flows, features = self._run(pairs, features)
        self._has_run = True
        flows = to_host(flows) if fetch else flows._replace(finite=to_host(flows.finite))
        return flows, Carried(self, features)


def _calls_in_two_steps(model: keras.Model) -> bool:
    """Whether `encode` and `match` stand for the call, which they do not once it is overridden."""
    own = next(vars(owner) for owner in (model, *type(model).__mro__) if "call" in vars(owner))
    if not (inspect.isfunction(own.get("encode")) and inspect.isfunction(own.get("match"))):
        return False
    return list(inspect.signature(model.match).parameters)[:3] == ["first", "second", "size"]


def _encode(model: Model, frames: tf.Tensor) -> Features:
    return list(model.encode(frames))


def _run(model: Model, task: Task, pairs: Pairs, carried: Features) -> tuple[Flows, Features]:
    """The flows, and with the `carried` features of the first frame those of the last."""
    first, second, arrays = pairs

    def both_ways(one: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
        return tf.concat([one, other], 0) if task.backward else one

    if carried:
        later = _encode(model, second)
        earlier = [tf.concat([c, f[:-1]], 0) for c, f in zip(carried, later, strict=True)]
        features = (list(map(both_ways, *order)) for order in ((earlier, later), (later, earlier)))
        call = functools.partial(model.match, *features, size_of(second))
        carried = [feature[-1:] for feature in later]
    else:
        call = functools.partial(model, [both_ways(first, second), both_ways(second, first)])
    flow, uncertainty = call(**task.options, **arrays), None
    if task.options.get("uncertainty"):
        flow, uncertainty = flow
        uncertainty = tf.cast(uncertainty, tf.float32)
    flow = tf.cast(flow[-1] if isinstance(flow, list | tuple) else flow, tf.float32)
    check_shape(flow, first.shape[0] and first.shape[0] * (1 + task.backward), first)
    finite = tf.reduce_all(tf.math.is_finite(flow))
    if uncertainty is not None:
        finite &= tf.reduce_all(tf.math.is_finite(uncertainty))
        uncertainty = tf.split(uncertainty, 1 + task.backward)[0]
    forward, backward = tf.split(flow, 2) if task.backward else (flow, None)
    return Flows(forward, backward, uncertainty, finite), carried


def check_shape(flow: tf.Tensor, count: int | None, frames: tf.Tensor) -> None:
    expected = [count, *frames.shape[1:3], 2]
    if not flow.shape.is_compatible_with(expected):
        raise ValueError(f"the model must return flow of shape {expected}, got {flow.shape}")
