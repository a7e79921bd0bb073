"""Times a training step of Cascade on one GPU, whole or split into logical devices."""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import filelock
import tensorflow as tf
import typer

import tf_flowops
from benchmarks.training_step import example
from tf_flowops import models, training
from tf_flowops.training._learner import Learner
from tf_flowops.training._network import Network

SIZE = (384, 512)


def main(
    devices: Annotated[int, typer.Option(min=1)] = 2,
    batch_size: Annotated[int, typer.Option(help="Over all devices.")] = 8,
    xla: bool = True,
    steps: Annotated[int, typer.Option(min=1, help="How many to average.")] = 40,
    megabytes: Annotated[int, typer.Option(help="For each device.")] = 8000,
) -> None:
    """The batch stays on its device. Runs that are started together are timed in turn."""
    parts = [tf.config.LogicalDeviceConfiguration(megabytes)] * devices
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("GPU")[0], parts)
    tf_flowops.tune_xla()
    strategy, model = training.default_strategy(), models.Cascade()
    recipe = training.Recipe(batch_size=batch_size, xla=xla).for_model(model)
    own = example(batch_size // devices, SIZE)
    specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, own)
    network = Network(model, recipe, SIZE, devices)
    learner = Learner(network, recipe, strategy, [(recipe.loss_for(model), specs)])
    batch = strategy.run(lambda: tf.nest.map_structure(tf.identity, own))

    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            learner.step((batch,))
        learner.means()
        return (time.perf_counter() - start) / count

    print(f"{devices} device(s), XLA {xla}: the first step took {run(1):.0f} s", flush=True)
    with filelock.FileLock(Path(tempfile.gettempdir(), "tf_flowops_replicas.lock")):
        run(3)
        print(f"{devices} device(s), XLA {xla}: {1e3 * run(steps):.1f} ms per step", flush=True)


if __name__ == "__main__":
    typer.run(main)
