"""Block means."""

import tensorflow as tf
from tensorflow.python.framework import ops

from tf_flowops._core.arguments import TensorLike, features, integer
from tf_flowops._native import raw_ops


def downsample(image: TensorLike, scale: int = 2) -> tf.Tensor:
    """The mean of each block of `scale` × `scale` pixels.

    Values are not rescaled: divide a downsampled flow by `scale` yourself.

    Args:
        image: [N, H, W, C], with H and W multiples of `scale`.
        scale: The side of a block.

    Returns:
        [N, H / scale, W / scale, C], of the image's type.
    """
    return raw_ops.flow_ops_downsample(features("image", image), scale=integer("scale", scale))


@ops.RegisterGradient("FlowOpsDownsample")
def _downsample_gradient(op: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    return raw_ops.flow_ops_downsample_grad(gradient, scale=op.get_attr("scale"))


@ops.RegisterGradient("FlowOpsDownsampleGrad")
def _downsample_second_gradient(op: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    return raw_ops.flow_ops_downsample(gradient, scale=op.get_attr("scale"))
