"""What a worker process holds. It imports only the framework that its trials use."""

import os
from typing import Any

_trials: dict[str, Any] = {}


def compile_ours(name: str, settings: Any) -> None:
    os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # the workers share the GPU
    import tensorflow as tf

    from benchmarks.timing import time_on_gpu
    from benchmarks.trial import Trial, all_rows

    tf.get_logger().setLevel("ERROR")  # it takes our many functions for retracing
    if settings.deterministic:
        tf.config.experimental.enable_op_determinism()
    if settings.gpu and not _trials:  # the first profile is slow to start
        time_on_gpu(tf.negative, [tf.ones([1 << 24])])
    _trials[name] = Trial(next(row for row in all_rows(settings) if row.name == name), settings)
    _trials[name].compile()


def compile_peers(name: str, *arguments: Any) -> None:
    import torch._dynamo

    from benchmarks.peers.trial import PeerTrial

    torch._dynamo.config.recompile_limit = 100  # the rows of an op share one function
    _trials[name] = PeerTrial(*arguments)
    _trials[name].compile()


def time(name: str) -> Any:
    return _trials.pop(name).time()
