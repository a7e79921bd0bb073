"""Starts cuDNN before XLA needs it.

XLA starts cuDNN as it compiles. A program from the disk's cache would leave that to its first
convolution, which runs while a CUDA graph is being recorded, and there cuDNN cannot start.
"""

import tensorflow as tf

from tf_flowops._native.tf_internals import when_devices_open


def start_with_the_devices() -> None:
    when_devices_open(_start)


def _start() -> None:
    for gpu in tf.config.list_logical_devices("GPU"):
        with tf.__internal__.eager_context.eager_mode(), tf.device(gpu.name):
            tf.nn.conv2d(tf.zeros([1, 8, 8, 8]), tf.zeros([3, 3, 8, 8]), 1, "VALID")
