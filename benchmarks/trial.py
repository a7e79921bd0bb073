"""One row's contenders: compiled first, and timed later."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from benchmarks.floor import floor_on_cpu, floor_on_gpu
from benchmarks.row import Function, Row
from benchmarks.timing import Timing, bytes_in, time_on_cpu, time_on_gpu


@dataclass(frozen=True)
class Settings:
    gpu: bool
    dtype: str = "float32"
    baselines: bool = True


@dataclass(frozen=True)
class Result:
    op: str
    case: str
    timings: dict[str, list[Timing]]  # forward, and both passes, by contender
    floor: list[float]  # forward, and backward alone


def passes(row: Row, function: Function, xla: bool) -> list[Any]:
    def forward(inputs: list[tf.Tensor]) -> Any:
        return function(*inputs)

    def both(inputs: list[tf.Tensor], incoming: Any) -> Any:
        sources = watched(row, inputs)
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = function(*inputs)
        return output, [tf.convert_to_tensor(g) for g in tape.gradient(output, sources, incoming)]

    calls: list[Callable[..., Any]] = [forward, both]
    return [tf.function(call, jit_compile=xla, autograph=False) for call in calls]


def watched(row: Row, inputs: list[tf.Tensor]) -> list[tf.Tensor]:
    return inputs if row.watched is None else [inputs[index] for index in row.watched]


class Trial:
    def __init__(self, row: Row, settings: Settings) -> None:
        self.row, self.settings = row, settings
        self.device = "GPU:0" if settings.gpu else "CPU:0"
        self.contenders = {"ours": passes(row, row.function, xla=False)}
        for name, function in row.baselines.items() if settings.baselines else ():
            self.contenders[f"{name}, graph"] = passes(row, function, xla=False)
            self.contenders[f"{name}, XLA"] = passes(row, function, xla=True)

    def arguments(self) -> list[list[Any]]:
        """For each pass. They are drawn anew, so that waiting trials hold no memory."""
        tf.random.set_seed(0)
        inputs = [
            tf.cast(tensor, self.settings.dtype) if index in self.row.features else tensor
            for index, tensor in enumerate(self.row.inputs())
        ]
        incoming = tf.nest.map_structure(
            lambda output: tf.random.normal(output.shape, dtype=output.dtype),
            self.row.function(*inputs),
        )
        return [[inputs], [inputs, incoming]]

    def compile(self) -> None:
        with tf.device(self.device):
            arguments = self.arguments()
            for name, calls in self.contenders.items():
                for call, values in zip(calls, arguments, strict=True):
                    call.get_concrete_function(*values)
                    if name.endswith("XLA"):  # a graph would take far more memory to run
                        with contextlib.suppress(tf.errors.ResourceExhaustedError):
                            call(*values)  # there may be room once the other rows are done

    def time(self) -> Result:
        with tf.device(self.device):
            arguments = self.arguments()
            timings = (self.time_each if self.settings.gpu else self.time_in_turns)(arguments)
            return Result(self.row.op, self.row.case, timings, self.floor(*arguments[1]))

    def time_each(self, arguments: list[list[Any]]) -> dict[str, list[Timing]]:
        timings = {}
        for name, calls in self.contenders.items():
            try:
                timings[name] = list(map(time_on_gpu, calls, arguments))
            except tf.errors.ResourceExhaustedError:
                if name == "ours":
                    raise
        return timings

    def time_in_turns(self, arguments: list[list[Any]]) -> dict[str, list[Timing]]:
        pairs = (zip(calls, arguments, strict=True) for calls in self.contenders.values())
        timings = iter(time_on_cpu([job for pair in pairs for job in pair]))
        return {name: [next(timings) for _ in arguments] for name in self.contenders}

    def floor(self, inputs: list[tf.Tensor], incoming: Any) -> list[float]:
        floor = floor_on_gpu if self.settings.gpu else floor_on_cpu
        row, gradients = self.row, watched(self.row, inputs)
        forward = floor(bytes_in([inputs, incoming]), row.operations)
        if row.linear:
            return [forward, floor(bytes_in([incoming, gradients]), row.operations)]
        return [forward, floor(bytes_in([inputs, incoming, gradients]), 2 * row.operations)]
