"""Loads the library that Bazel built, and runs an op with and without XLA."""

import sys

import numpy as np
import tensorflow as tf

raw_ops = tf.load_op_library(sys.argv[1])


def read_between_pixels():
    image = tf.reshape([1.0, 3.0], [1, 1, 2, 1])
    return raw_ops.flow_ops_warp(image, [[[0.5, 0.0]]], relative=False, border="zero")


for run in (read_between_pixels, tf.function(read_between_pixels, jit_compile=True)):
    np.testing.assert_array_equal(run(), [[[2.0]]])
