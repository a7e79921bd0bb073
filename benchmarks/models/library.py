"""Our jobs in Python. Each function prepares some, in a process of its own."""

import functools
from pathlib import Path

import numpy as np
import tensorflow as tf

from benchmarks.models import job
from tf_flowops import _engine, models, tune_xla

_LONG = 10_000  # pairs


def estimate(name: str, clip: Path, calls: int) -> job.Measures:
    model, frames = models.load(name), list(job.frames(clip, 2, job.SINTEL))
    floats = [np.float32(frame / 255) for frame in frames]
    call = functools.partial(models.estimate, model, *frames)
    call()
    slowest = job.slowest(call, calls)
    _engine.compilations_done()
    slowest = max(slowest, job.slowest(call, 3))  # the change to XLA, had it not come yet
    return {
        job.SLOWEST: lambda: slowest,
        job.ESTIMATE: lambda: job.milliseconds(call),
        job.ESTIMATE_FLOATS: lambda: job.milliseconds(lambda: models.estimate(model, *floats)),
    }


def stream(name: str, clip: Path) -> job.Measures:
    estimator = models.Estimator(name)
    next(estimator.stream(job.there_and_back(clip), total=_LONG))
    _engine.compilations_done()
    frames = job.there_and_back(clip)
    return {job.STREAM: lambda: job.rate(estimator.stream(frames, total=_LONG))}


def on_device(name: str, clip: Path) -> job.Measures:
    """The model alone, as a long job runs it on a GPU."""
    tune_xla()
    model = models.load(name).clone(dtype="mixed_float16")
    frames = [tf.identity(np.float32(f[None] / 255)) for f in job.frames(clip, 2, job.SINTEL)]
    function = tf.function(lambda *pair: model(list(pair)), jit_compile=True, autograph=False)
    call = functools.partial(function.get_concrete_function(*frames), *frames)
    call()
    return {job.ON_DEVICE: lambda: job.milliseconds(call, tf.test.experimental.sync_devices)}
