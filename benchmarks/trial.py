"""One row's contenders: compiled first, and timed later."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from benchmarks import rows, scaling
from benchmarks.floor import floor_on_cpu, floor_on_gpu
from benchmarks.method import Timings
from benchmarks.row import Function, Row
from benchmarks.timing import bytes_in, time_all_on_gpu, time_on_cpu
from tf_flowops import _native

# Their baselines are mostly library products. For the others a GPU's graph is far behind XLA.
GRAPH_MAY_WIN = ("deform_conv2d", "prroi_pool", "sparse_conv2d")


@dataclass(frozen=True)
class Settings:
    gpu: bool
    dtype: str = "float32"
    baselines: bool = True
    every_graph: bool = False
    deterministic: bool = False
    scaling: bool = False

    @property
    def table(self) -> str:
        """The name under which its results are stored."""
        kinds = ["scaling"] * self.scaling + ["deterministic"] * self.deterministic
        return " ".join([*kinds, self.dtype])


@dataclass(frozen=True)
class Result:
    timings: Timings
    floor: list[float]  # forward, and both passes
    kernels: list[str]  # that our op chose


def all_rows(settings: Settings) -> Iterator[Row]:
    if settings.scaling:
        yield from scaling.rows()
        return
    for module in pkgutil.iter_modules(rows.__path__):
        yield from importlib.import_module(f"{rows.__name__}.{module.name}").rows(settings.gpu)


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
        self.compiled = False
        if not settings.baselines:
            return
        self.contenders["ours, XLA"] = passes(row, row.function, xla=True)
        for name, function in row.baselines.items():
            self.contenders[f"{name}, XLA"] = passes(row, function, xla=True)
            if not settings.gpu or settings.every_graph or row.op in GRAPH_MAY_WIN:
                self.contenders[f"{name}, graph"] = passes(row, function, xla=False)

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
            for calls in self.contenders.values():
                for call, values in zip(calls, arguments, strict=True):
                    call(*values)
        self.compiled = True

    def time(self) -> Result:
        if not self.compiled:
            self.compile()
        with tf.device(self.device):
            arguments = self.arguments()
            with _native.watch_kernels() as kernels:
                self.contenders["ours"][1](*arguments[1])
                tf.test.experimental.sync_devices()
            pairs = (zip(calls, arguments, strict=True) for calls in self.contenders.values())
            jobs = [job for pair in pairs for job in pair]
            times = iter(
                time_all_on_gpu(jobs) if self.settings.gpu else time_on_cpu(jobs, weighed=2)
            )
            timings = {name: [next(times) for _ in arguments] for name in self.contenders}
            return Result(timings, self.floor(*arguments[1]), list(dict.fromkeys(kernels)))

    def floor(self, inputs: list[tf.Tensor], incoming: Any) -> list[float]:
        floor = floor_on_gpu if self.settings.gpu else floor_on_cpu
        row, gradients = self.row, watched(self.row, inputs)
        forward = floor(bytes_in([inputs, incoming]), row.operations)
        if row.linear:
            backward = floor(bytes_in([incoming, gradients]), row.operations)
        else:
            backward = floor(bytes_in([inputs, incoming, gradients]), 2 * row.operations)
        return [forward, forward + backward]
