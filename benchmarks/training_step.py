"""Times a whole training step, with our ops and with `reference` in their place."""

import functools
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import tensorflow as tf
import typer

from benchmarks import records, table
from benchmarks.row import smooth_flow
from benchmarks.timing import time_on_gpu
from tf_flowops import backward_warp, models, training, tune_xla

# The network, and the batch and crop with which its paper starts to train.
CASES: dict[str, tuple[Callable[..., models.FlowModel], int, tuple[int, int]]] = {
    "PWC-Net": (models.PWCNet, 8, (384, 448)),
    "RAFT": (models.RAFT, 10, (368, 496)),
    "RAFT-small convex": (functools.partial(models.RAFT, "small", convex=True), 10, (368, 496)),
}


def example(batch: int, size: tuple[int, int]) -> tuple[Any, ...]:
    second, flow = tf.random.uniform([batch, *size, 3]), smooth_flow(batch, *size)
    return (backward_warp(second, flow), second), flow, tf.ones([batch, *size], tf.bool)


def compiled_step(model: models.FlowModel, data: Any, xla: bool) -> Callable[..., Any]:
    step = tf.function(model.train_step, jit_compile=xla, autograph=False)
    step(data)
    return step


def wall_milliseconds(step: Callable[..., Any], data: Any, steps: int) -> float:
    tf.test.experimental.sync_devices()
    start = time.perf_counter()
    for _ in range(steps):
        step(data)
    tf.test.experimental.sync_devices()
    return 1e3 * (time.perf_counter() - start) / steps


def main(
    only: Annotated[str, typer.Option(help="A regular expression for the network.")] = "",
    precision: Annotated[str, typer.Option(help="float32, float16 or bfloat16.")] = "bfloat16",
    xla: bool = True,
    baselines: Annotated[bool, typer.Option(help="Time the reference ops too.")] = True,
    batch_size: Annotated[int | None, typer.Option(help="If not the paper's.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="How many to average.")] = 20,
    kernels: Annotated[int, typer.Option(help="List this many of the slowest GPU kernels.")] = 0,
    output: records.Output = None,
) -> None:
    """Forward pass, loss, gradients, clipping and AdamW, on one batch that stays on the device."""
    gpu = bool(tf.config.list_physical_devices("GPU"))
    tune_xla()
    recipe = training.Recipe(precision=precision, xla=xla)
    rows = []
    with ThreadPoolExecutor() as pool:  # compiling takes far longer than timing
        for name, (network, batch, size) in CASES.items():
            if re.search(only, name):
                data = example(batch_size or batch, size)
                for ops in ("ours", "reference") if baselines else ("ours",):
                    model = recipe.compiled(network(reference_ops=ops == "reference"))
                    rows.append((name, ops, data, pool.submit(compiled_step, model, data, xla)))

    made, notes = [], []
    for name, ops, data, future in rows:
        step = future.result()
        figures: dict[str, Any] = {"batch": "×".join(map(str, data[2].shape))}
        figures["ms"] = wall_milliseconds(step, data, steps)
        if gpu:
            timing = time_on_gpu(step, [data])
            figures |= {"GPU ms": timing.milliseconds, "peak MB": timing.peak_megabytes}
            slowest = sorted(timing.kernels.items(), key=lambda item: -item[1])[:kernels]
            notes += [f"{name}, {ops}: {ms:.2f} ms {kernel[:140]}" for kernel, ms in slowest]
        row = f"{name}, {'our' if ops == 'ours' else ops} ops"
        made.append(records.record(output, "training step", row, gpu, **figures))
    table.show(table.simple(made, "network"))
    print(*notes, sep="\n")


if __name__ == "__main__":
    typer.run(main)
