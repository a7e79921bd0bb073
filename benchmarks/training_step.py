"""Times the step that `train` runs, with our ops and with `reference` in their place."""

import dataclasses
import functools
import re
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import tensorflow as tf
import typer

from benchmarks import records, table
from benchmarks.row import smooth_flow
from benchmarks.timing import time_on_gpu
from tf_flowops import backward_warp, data, models, training, tune_xla
from tf_flowops.training._batches import Batches
from tf_flowops.training._learner import Learner
from tf_flowops.training._network import Network

# The preset, and the batch and crop with which it starts to train.
CASES = {
    "Cascade": ("default", 12, (384, 512)),
    "PWC-Net": ("pwcnet", 8, (384, 448)),
    "RAFT": ("raft", 10, (368, 496)),
    "RAFT-small convex": ("raft-small-convex", 10, (368, 496)),
}
TRAINS_ON_SCENES = "Cascade"
WARM_UP_STEPS = 10


def example(batch: int, size: tuple[int, int]) -> tuple[Any, ...]:
    second, flow = tf.random.uniform([batch, *size, 3]), smooth_flow(batch, *size)
    return (backward_warp(second, flow), second), flow, tf.ones([batch, *size], tf.bool)


def scenes(recipe: training.Recipe) -> Iterator[Any]:
    assert recipe.size
    generator, _ = data.default_generators(recipe.size, data.default_textures())
    return Batches(generator, recipe, tf.distribute.get_strategy()).starting_at(0)


def learner_for(model: models.FlowModel, recipe: training.Recipe, batch: Any) -> Learner:
    recipe = recipe.for_model(model)
    specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, batch)
    network, strategy = Network(model, recipe, specs, 1), tf.distribute.get_strategy()
    return Learner(network, recipe, strategy, [(recipe.loss_for(model), specs)])


def take_step(learner: Learner, source: Iterator[Any] | None, batch: Any) -> None:
    learner.step((batch if source is None else next(source),))


def wall_milliseconds(step: Callable[[], object], steps: int) -> float:
    for _ in range(WARM_UP_STEPS):
        step()
    tf.test.experimental.sync_devices()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    tf.test.experimental.sync_devices()
    return 1e3 * (time.perf_counter() - start) / steps


def main(
    only: Annotated[str, typer.Option(help="A regular expression for the network.")] = "",
    precision: Annotated[str, typer.Option(help="float32, float16 or bfloat16.")] = "bfloat16",
    xla: bool = True,
    baselines: Annotated[bool, typer.Option(help="Time the reference ops too.")] = True,
    batch_size: Annotated[int | None, typer.Option(help="If not the usual one.")] = None,
    size: Annotated[tuple[int, int] | None, typer.Option(help="If not the usual one.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="How many to average.")] = 30,
    kernels: Annotated[int, typer.Option(help="List this many of the slowest GPU kernels.")] = 0,
    output: records.Output = None,
) -> None:
    """Forward pass, loss, gradients, clipping and the network's own optimizer.

    The batch stays on the device, except in the row that makes a new one for every step.
    """
    gpu = bool(tf.config.list_physical_devices("GPU"))
    tune_xla()
    usual = training.Recipe(precision=precision, xla=xla)
    made: list[records.Record] = []
    notes: list[str] = []

    def measure(name: str, learner: Learner, batch: Any, source: Iterator[Any] | None) -> None:
        run = functools.partial(take_step, learner, source)
        figures: dict[str, Any] = {"batch": "×".join(map(str, batch[2].shape))}
        figures["ms"] = wall_milliseconds(functools.partial(run, batch), steps)
        if gpu:
            timing = time_on_gpu(run, [batch])
            figures |= {"GPU ms": timing.milliseconds, "peak MB": timing.peak_megabytes}
            slowest = sorted(timing.kernels.items(), key=lambda item: -item[1])[:kernels]
            notes.extend(f"{name}: {ms:.2f} ms {kernel[:140]}" for kernel, ms in slowest)
        made.append(records.record(output, "training step", name, gpu, **figures))

    for name, (preset, count, crop) in CASES.items():
        if not re.search(only, name):
            continue
        recipe = dataclasses.replace(usual, batch_size=batch_size or count, size=size or crop)
        batch = example(recipe.batch_size, size or crop)
        for ops in ("our", "reference") if baselines else ("our",):
            network: Any = models.PRESETS[preset].network
            learner = learner_for(network(reference_ops=ops == "reference"), recipe, batch)
            measure(f"{name}, {ops} ops", learner, batch, None)
            if name == TRAINS_ON_SCENES and ops == "our":
                measure(f"{name}, also making its scenes", learner, batch, scenes(recipe))
    table.show(table.simple(made, "network"))
    print(*notes, sep="\n")


if __name__ == "__main__":
    typer.run(main)
