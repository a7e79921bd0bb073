"""RAFT's learned upsampling as a softmax and a product with shifted copies."""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, integer, sizes
from tf_flowops.reference._precision import widen


def convex_upsample(flow: TensorLike, mask: TensorLike, factor: int = 8) -> tf.Tensor:
    """`tf_flowops.convex_upsample` in plain TensorFlow."""
    flow, factor = floats("flow", flow), integer("factor", factor)
    batch, height, width, channels = sizes(flow, 4)
    padded = tf.pad(factor * widen(flow), [(0, 0), (1, 1), (1, 1), (0, 0)])
    neighbours = tf.stack(
        [padded[:, y : y + height, x : x + width] for y in range(3) for x in range(3)], 3
    )
    logits = tf.cast(floats("mask", mask), padded.dtype)
    logits = tf.reshape(logits, [batch, height, width, 9, factor * factor])
    weights = tf.exp(logits - tf.stop_gradient(tf.reduce_max(logits, 3, keepdims=True)))
    weights /= tf.reduce_sum(weights, 3, keepdims=True)
    fine = tf.matmul(weights, neighbours, transpose_a=True)
    fine = tf.reshape(fine, [batch * height, width, factor, factor * channels])
    shape = [batch, height * factor, width * factor, channels]
    return tf.cast(tf.reshape(tf.transpose(fine, (0, 2, 1, 3)), shape), flow.dtype)
