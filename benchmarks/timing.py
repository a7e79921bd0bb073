"""Milliseconds per call: by the wall clock on a CPU, and by the profiler on a GPU."""

import collections
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

ROTATED_BYTES = 200e6  # well past a GPU's L2 cache
MAX_INPUT_SETS = 48
TURNS = 5

Job = tuple[Callable[..., Any], Sequence[Any]]  # a function and its arguments


@dataclass
class Timing:
    milliseconds: float
    peak_megabytes: float  # beyond the inputs, outputs included
    kernels: dict[str, float] = field(default_factory=dict)


def bytes_in(tensors: Any) -> int:
    return sum(x.shape.num_elements() * x.dtype.size for x in tf.nest.flatten(tensors))


def peak_megabytes(call: Callable[..., Any], inputs: Sequence[Any], device: str) -> float:
    call(*inputs)  # compiling takes memory of its own
    tf.test.experimental.sync_devices()
    tf.config.experimental.reset_memory_stats(device)
    before = tf.config.experimental.get_memory_info(device)["current"]
    call(*inputs)
    tf.test.experimental.sync_devices()
    return (tf.config.experimental.get_memory_info(device)["peak"] - before) / 1e6


def time_on_cpu(jobs: Sequence[Job], seconds: float = 1.0) -> list[Timing]:
    """Each job's median. They take turns, so that a busy spell of the host slows them alike."""
    peaks = [peak_megabytes(call, inputs, "CPU:0") for call, inputs in jobs]
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(TURNS):
        for (call, inputs), own in zip(jobs, times, strict=True):
            end = time.perf_counter() + seconds / TURNS
            turn = []
            while (start := time.perf_counter()) < end:
                call(*inputs)
                turn.append(time.perf_counter() - start)
            own.append(statistics.median(turn))
    return [
        Timing(1e3 * statistics.median(own), peak) for own, peak in zip(times, peaks, strict=True)
    ]


def time_on_gpu(call: Callable[..., Any], inputs: Sequence[Any]) -> Timing:
    """The mean sum of kernel, copy and memset times, with inputs and outputs rotated."""
    peak = peak_megabytes(call, inputs, "GPU:0")
    count = min(MAX_INPUT_SETS, int(ROTATED_BYTES / bytes_in(inputs)) + 2)
    sets = [tf.nest.map_structure(lambda x: tf.raw_ops.DeepCopy(x=x), inputs) for _ in range(count)]
    outputs = collections.deque((call(*copy) for copy in sets), count)
    calls = max(8, count)
    with tempfile.TemporaryDirectory() as folder:
        tf.test.experimental.sync_devices()
        with tf.profiler.experimental.Profile(folder, tf.profiler.experimental.ProfilerOptions(0)):
            outputs.extend(call(*sets[index % count]) for index in range(calls))
            tf.test.experimental.sync_devices()
        kernels = {name: total / calls for name, total in device_times(Path(folder)).items()}
    return Timing(sum(kernels.values()), peak, kernels)


def device_times(folder: Path) -> dict[str, float]:
    """The milliseconds that each kernel took in the profile under `folder`."""
    space = xplane_pb2.XSpace.FromString(next(folder.rglob("*.xplane.pb")).read_bytes())
    times: dict[str, float] = collections.defaultdict(float)
    for plane in space.planes:
        if plane.name.startswith("/device:GPU"):
            streams = [line for line in plane.lines if line.name.startswith("Stream")]
            for event in (event for line in streams for event in line.events):
                times[plane.event_metadata[event.metadata_id].name] += event.duration_ps / 1e9
    if not times:
        raise RuntimeError("the profiler saw no GPU work: is CUPTI installed?")
    return times
