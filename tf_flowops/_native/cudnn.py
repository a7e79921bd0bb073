"""Starts cuDNN before XLA needs it.

XLA starts cuDNN as it compiles. A program from the disk's cache would leave that to its first
convolution, which runs while a CUDA graph is being recorded, and there cuDNN cannot start.
"""

import tensorflow as tf
from tensorflow.python.eager import context


def start_with_the_devices() -> None:
    """Waits until TensorFlow opens its devices, since their settings are fixed from then on."""
    runtime = context.context()

    def open_devices() -> None:
        vars(runtime).pop("ensure_initialized", None)
        runtime.ensure_initialized()
        _start()

    if runtime._initialized:
        _start()
    else:
        runtime.ensure_initialized = open_devices


def _start() -> None:
    for gpu in tf.config.list_logical_devices("GPU"):
        with context.eager_mode(), tf.device(gpu.name):
            tf.nn.conv2d(tf.zeros([1, 8, 8, 8]), tf.zeros([3, 3, 8, 8]), 1, "VALID")
