"""The time that memory bandwidth or arithmetic alone would take, whichever is longer."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import tensorflow as tf

from benchmarks.method import medians_in_turns

H100_BYTES_PER_MS, H100_OPERATIONS_PER_MS = 3.01e9, 495e9  # the latter in TF32


def floor_on_gpu(moved_bytes: int, operations: float) -> float:
    return max(moved_bytes / H100_BYTES_PER_MS, operations / H100_OPERATIONS_PER_MS)


def floor_on_cpu(moved_bytes: int, operations: float) -> float:
    """Measured: a copy that moves as many bytes, and the rate of a large matrix product."""
    cores = len(os.sched_getaffinity(0))
    sources, targets = np.ones((2, cores, moved_bytes // (2 * cores)), np.uint8)
    with ThreadPoolExecutor(cores) as pool:
        [copy] = medians_in_turns([(lambda: list(pool.map(np.copyto, targets, sources)), [])], 0.05)
    return max(copy, operations / _cpu_operations_per_ms())


@functools.cache
def _cpu_operations_per_ms(side: int = 2048) -> float:
    matrix = tf.random.normal([side, side])
    return 2 * side**3 / medians_in_turns([(tf.matmul, [matrix, matrix])], 1)[0]
