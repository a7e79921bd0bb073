"""Peak memory of RAFT-small on the CPU, from 540p to 4K, each in a process of its own."""

import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor

import typer

from benchmarks import records, table

SIZES = ((540, 960), (1080, 1920), (2160, 3840))


def measure(height: int, width: int) -> float:
    """The peak resident megabytes of a process that makes one estimate."""
    # A child starts with its parent's peak, so the parent must not import these.
    import numpy as np
    import tensorflow as tf

    from tf_flowops import models

    tf.config.set_visible_devices([], "GPU")
    model = models.RAFT("small")
    first = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    models.estimate(model, first, np.roll(first, 5, axis=1))
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main(output: records.Output = None) -> None:
    made = []
    for height, width in SIZES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = {"peak MB": process.submit(measure, height, width).result()}
        made.append(records.record(output, "memory", f"{height}×{width}", False, **peak))
    table.show(table.simple(made, "frames"))


if __name__ == "__main__":
    typer.run(main)
