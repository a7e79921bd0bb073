"""Sparse convolution as a scatter into a dense kernel, and a dense convolution."""

import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, floats, integer
from tf_flowops._core.convolution_window import Padding, window
from tf_flowops._core.sparse_kernel import SparseKernel, dense_kernel
from tf_flowops.reference._precision import widen


def sparse_conv2d(
    image: TensorLike,
    kernel: SparseKernel,
    bias: TensorLike | None = None,
    *,
    strides: Spatial = 1,
    padding: Padding = "valid",
    dilations: Spatial = 1,
    groups: int = 1,
    relu: bool = False,
) -> tf.Tensor:
    """`tf_flowops.sparse_conv2d` in plain TensorFlow."""
    image = floats("image", image)
    pixels, groups = widen(image), integer("groups", groups)
    steps = window(strides, padding, dilations)
    sides = list(zip(steps.padding_before, steps.padding_after, strict=True))
    pixels = tf.pad(pixels, [(0, 0), *sides, (0, 0)])
    weights = _dilate(dense_kernel(kernel, pixels.dtype), steps.dilations)

    # TensorFlow's CPU gradients take neither groups nor dilations.
    parts = zip(tf.split(pixels, groups, 3), tf.split(weights, groups, 3), strict=True)
    mode = "SAME" if steps.same else "VALID"
    output = tf.concat([tf.nn.conv2d(*part, steps.strides, mode) for part in parts], 3)
    if bias is not None:
        output += tf.cast(floats("bias", bias), output.dtype)
    return tf.cast(tf.nn.relu(output) if relu else output, image.dtype)


def _dilate(weights: tf.Tensor, dilations: tuple[int, int]) -> tf.Tensor:
    """Puts zeros between the taps."""
    (height, width, *rest), (down, across) = weights.shape, dilations
    gaps = [(0, 0), (0, down - 1), (0, 0), (0, across - 1), (0, 0)]
    spread = tf.pad(tf.reshape(weights, [height, 1, width, 1, -1]), gaps)
    spread = tf.reshape(spread, [height * down, width * across, *rest])
    return spread[: (height - 1) * down + 1, : (width - 1) * across + 1]
