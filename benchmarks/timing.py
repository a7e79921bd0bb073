"""Milliseconds per call: by the wall clock on a CPU, and by the profiler on a GPU."""

import collections
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

from benchmarks.method import FEWEST_GPU_CALLS, Job, Timing, input_sets, medians_in_turns

# Starting a profile is slow, so jobs share one, and a kernel that none of them uses parts them.
MARKER = "PopulationCount"


def bytes_in(tensors: Any) -> int:
    return sum(x.shape.num_elements() * x.dtype.size for x in tf.nest.flatten(tensors))


def peak_megabytes(call: Callable[..., Any], inputs: Sequence[Any], device: str) -> float | None:
    """Of a function that has run before, since compiling takes memory of its own."""
    tf.test.experimental.sync_devices()
    try:
        tf.config.experimental.reset_memory_stats(device)
    except ValueError:  # its allocator keeps no count
        return None
    before = tf.config.experimental.get_memory_info(device)["current"]
    call(*inputs)
    tf.test.experimental.sync_devices()
    return (tf.config.experimental.get_memory_info(device)["peak"] - before) / 1e6


def time_on_cpu(jobs: Sequence[Job], weighed: int) -> list[Timing]:
    """Measuring memory takes a call of its own, so only the first `weighed` jobs get it."""
    peaks = [peak_megabytes(call, inputs, "CPU:0") for call, inputs in jobs[:weighed]]
    return [Timing(*pair) for pair in itertools.zip_longest(medians_in_turns(jobs), peaks)]


def time_on_gpu(call: Callable[..., Any], inputs: Sequence[Any]) -> Timing:
    call(*inputs)
    return time_all_on_gpu([(call, inputs)])[0]


def time_all_on_gpu(jobs: Sequence[Job]) -> list[Timing]:
    """The mean sum of kernel, copy and memset times, with inputs and outputs rotated."""
    peaks = [peak_megabytes(call, inputs, "GPU:0") for call, inputs in jobs]
    with tempfile.TemporaryDirectory() as folder:
        with tf.profiler.experimental.Profile(folder, tf.profiler.experimental.ProfilerOptions(0)):
            counts = list(itertools.starmap(_run_between_markers, jobs))
        sections = _sections(Path(folder))
    if len(sections) != 2 * len(jobs) + 1:
        raise RuntimeError(
            "the profiler missed the GPU's work: install CUPTI, or lower --jobs if memory is full"
        )
    timings = []
    for totals, calls, peak in zip(sections[1::2], counts, peaks, strict=True):
        kernels = {name: total / calls for name, total in totals.items()}
        timings.append(Timing(sum(kernels.values()), peak, kernels))
    return timings


def _run_between_markers(call: Callable[..., Any], inputs: Sequence[Any]) -> int:
    count = input_sets(bytes_in(inputs))
    sets = [tf.nest.map_structure(lambda x: tf.raw_ops.DeepCopy(x=x), inputs) for _ in range(count)]
    outputs = collections.deque((call(*copy) for copy in sets), count)
    calls = max(FEWEST_GPU_CALLS, count)
    with tf.device("GPU:0"):
        bits = tf.identity(tf.ones([1], tf.int64))
    _mark(bits)
    outputs.extend(call(*sets[index % count]) for index in range(calls))
    _mark(bits)
    return calls


def _mark(bits: tf.Tensor) -> None:
    tf.test.experimental.sync_devices()
    with tf.device("GPU:0"):
        getattr(tf.raw_ops, MARKER)(x=bits)
    tf.test.experimental.sync_devices()


def _sections(folder: Path) -> list[dict[str, float]]:
    """The milliseconds of each kernel in the profile under `folder`, from marker to marker."""
    space = xplane_pb2.XSpace.FromString(next(folder.rglob("*.xplane.pb")).read_bytes())
    events = []
    for plane in space.planes:
        if plane.name.startswith("/device:GPU"):
            names = {key: metadata.name for key, metadata in plane.event_metadata.items()}
            for line in plane.lines:
                if line.name.startswith("Stream"):
                    events += [
                        (
                            1000 * line.timestamp_ns + e.offset_ps,
                            e.duration_ps,
                            names[e.metadata_id],
                        )
                        for e in line.events
                    ]
    sections: list[dict[str, float]] = [collections.defaultdict(float)]
    for _, picoseconds, name in sorted(events):
        if MARKER in name:
            sections.append(collections.defaultdict(float))
        else:
            sections[-1][name] += picoseconds / 1e9
    return sections
