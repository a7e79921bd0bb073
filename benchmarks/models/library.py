"""Our jobs in Python. Each function prepares some, in a process of its own."""

import functools
import itertools
import time

import numpy as np
import tensorflow as tf

from benchmarks.models import job
from tf_flowops import models, tune_xla

_WARM_CALLS = 20  # after which `estimate` has settled on its way to run


def estimate(name: str, gpu: bool) -> job.Measures:
    model, frames = models.load(name), list(job.footage(job.SINTEL, 2))
    floats = [np.float32(frame / 255) for frame in frames]
    for _ in range(_WARM_CALLS if gpu else 2):
        models.estimate(model, *frames)
    return {
        job.ESTIMATE: lambda: job.milliseconds(lambda: models.estimate(model, *frames)),
        job.ESTIMATE_FLOATS: lambda: job.milliseconds(lambda: models.estimate(model, *floats)),
    }


def on_device(name: str, gpu: bool, row: str) -> job.Measures:
    """The model as a long job runs it: with XLA in half precision, and on a CPU as a graph."""
    tune_xla()
    model = models.load(name).clone(dtype="mixed_float16" if gpu else "float32")
    count, height, width = job.ON_DEVICE[row]
    clip = np.array(list(job.footage((height, width), count + 1)), np.float32) / 255
    frames = [tf.identity(clip[:-1]), tf.identity(clip[1:])]
    function = tf.function(lambda *pair: model(list(pair)), jit_compile=gpu, autograph=False)
    call = functools.partial(function.get_concrete_function(*frames), *frames)
    call()
    return {row: lambda: job.milliseconds(call, tf.test.experimental.sync_devices) / count}


def stream(name: str, pairs: int) -> job.Measures:
    estimator, frames = models.Estimator(name), list(job.footage(job.FULL_HD, 16))
    there_and_back = itertools.cycle(frames + frames[-2:0:-1])
    next(estimator.stream(there_and_back, total=pairs))

    def rate() -> float:
        start = time.perf_counter()
        for _ in estimator.stream(itertools.islice(there_and_back, pairs + 1), total=pairs):
            pass
        return pairs / (time.perf_counter() - start)

    return {job.STREAM: rate}
