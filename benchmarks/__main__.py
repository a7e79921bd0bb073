"""Times every op beside its baselines in one run, and prints a Markdown table."""

import dataclasses
import importlib
import json
import pkgutil
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import tensorflow as tf
import typer

from benchmarks import rows as row_modules
from benchmarks.row import Function, Row
from benchmarks.timing import Timing, time_on_cpu, time_on_gpu

Passes = tuple[Timing, Timing]  # forward, and forward with backward


def all_rows(gpu: bool) -> Iterator[Row]:
    for module in pkgutil.iter_modules(row_modules.__path__):
        yield from importlib.import_module(f"{row_modules.__name__}.{module.name}").rows(gpu)


def passes(row: Row, function: Function, xla: bool) -> list[Callable[..., Any]]:
    def forward(inputs: list[tf.Tensor]) -> Any:
        return function(*inputs)

    def both(inputs: list[tf.Tensor], incoming: Any) -> Any:
        sources = inputs if row.watched is None else [inputs[index] for index in row.watched]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = function(*inputs)
        return output, [tf.convert_to_tensor(g) for g in tape.gradient(output, sources, incoming)]

    return [tf.function(call, jit_compile=xla, autograph=False) for call in (forward, both)]


def measure(row: Row, gpu: bool, dtype: str, baselines: bool) -> dict[str, Passes]:
    tf.random.set_seed(0)
    inputs = [tf.cast(x, dtype) if i in row.features else x for i, x in enumerate(row.inputs())]
    incoming = tf.nest.map_structure(
        lambda output: tf.random.normal(output.shape, dtype=output.dtype), row.function(*inputs)
    )
    arguments = [[inputs], [inputs, incoming]]
    contenders = {"ours": passes(row, row.function, xla=False)}
    for name, function in row.baselines.items() if baselines else ():
        contenders[f"{name}, graph"] = passes(row, function, xla=False)
        contenders[f"{name}, XLA"] = passes(row, function, xla=True)

    def compile_both(calls: list[Callable[..., Any]]) -> None:
        with tf.device("GPU:0" if gpu else "CPU:0"):
            for call, values in zip(calls, arguments, strict=True):
                call(*values)

    with ThreadPoolExecutor() as pool:  # compiling the baselines takes longer than timing them
        list(pool.map(compile_both, contenders.values()))
    timer = time_on_gpu if gpu else time_on_cpu
    return {
        name: (timer(forward, arguments[0]), timer(both, arguments[1]))
        for name, (forward, both) in contenders.items()
    }


def cell(*values: float | None, unit: str = "") -> str:
    rounded = (value and float(f"{value:.3g}") for value in values)
    return " / ".join("-" if value is None else f"{value:g}{unit}" for value in rounded)


def table_line(row: Row, timings: dict[str, Passes], gpu: bool) -> list[str]:
    def fastest(suffix: str) -> list[float | None]:
        matching = [both for name, both in timings.items() if name.endswith(suffix)]
        return [min((both[i].milliseconds for both in matching), default=None) for i in (0, 1)]

    ours = [timing.milliseconds for timing in timings["ours"]]
    graph, xla = fastest("graph"), fastest("XLA")
    gains = [a and b and min(a, b) / own for a, b, own in zip(graph, xla, ours, strict=True)]
    cells = [row.op, row.case, cell(*ours), cell(*graph), cell(*xla), cell(*gains, unit="×")]
    if gpu:
        peaks = (timing.peak_megabytes for timing in timings["ours"])
        cells += [cell(ours[1] - ours[0]), cell(*row.peer), cell(*row.floor), cell(*peaks)]
    return cells


def main(
    only: Annotated[str, typer.Option(help="A regular expression for 'op case'.")] = "",
    cpu: Annotated[bool, typer.Option("--cpu", help="Use the CPU even beside a GPU.")] = False,
    dtype: Annotated[str, typer.Option(help="float32, float16 or bfloat16.")] = "float32",
    baselines: Annotated[bool, typer.Option(help="Time plain TensorFlow too.")] = True,
    details: Annotated[
        Path | None, typer.Option(help="Write every baseline and kernel here, as JSON lines.")
    ] = None,
) -> None:
    """Prints milliseconds as forward / forward and backward. Peer and floor: forward / backward."""
    gpu = not cpu and bool(tf.config.list_physical_devices("GPU"))
    header = ["op", "case", "ours", "graph", "XLA", "gain"]
    header += ["our backward", "peer", "floor", "peak MB"] if gpu else []
    print("|", " | ".join(header), "|\n" + "|---" * len(header) + "|")
    for row in all_rows(gpu):
        if not re.search(only, f"{row.op} {row.case}"):
            continue
        with tf.device("GPU:0" if gpu else "CPU:0"):
            timings = measure(row, gpu, dtype, baselines)
        print("|", " | ".join(table_line(row, timings, gpu)), "|", flush=True)
        if details:
            record = {"op": row.op, "case": row.case, "dtype": dtype, "timings": timings}
            with details.open("a") as file:
                print(json.dumps(record, default=dataclasses.asdict), file=file)


if __name__ == "__main__":
    typer.run(main)
