"""The rules of timing that our ops and their peers share. It imports neither framework."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

ROTATED_BYTES = 200e6  # well past a GPU's L2 cache
MOST_INPUT_SETS = 48
FEWEST_GPU_CALLS = 8
TURNS = 5
ENOUGH_SECONDS = 1.0  # a slow job takes no further turn after this long

Job = tuple[Callable[..., Any], Sequence[Any]]  # a function and its arguments


@dataclass
class Timing:
    milliseconds: float
    peak_megabytes: float | None  # beyond the inputs, outputs included
    kernels: dict[str, float] = field(default_factory=dict)


Timings = dict[str, list[Timing]]  # forward, and both passes, by contender


def input_sets(input_bytes: int) -> int:
    """How many copies of its inputs a GPU's call rotates through."""
    return min(MOST_INPUT_SETS, int(ROTATED_BYTES / input_bytes) + 2)


def medians_in_turns(jobs: Sequence[Job], seconds: float = 0.25) -> list[float]:
    """Each job's milliseconds. They take turns, so that a busy spell slows them alike."""
    medians: list[list[float]] = [[] for _ in jobs]
    for _ in range(TURNS):
        for (call, inputs), own in zip(jobs, medians, strict=True):
            if sum(own) > ENOUGH_SECONDS:
                continue
            end, times = time.perf_counter() + seconds / TURNS, []
            while (start := time.perf_counter()) < end:
                call(*inputs)
                times.append(time.perf_counter() - start)
            own.append(statistics.median(times))
    return [1e3 * statistics.median(own) for own in medians]
