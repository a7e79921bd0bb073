"""Block means."""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, integer
from tf_flowops._native import raw_ops
from tf_flowops.functional._float64 import ops_for


def downsample(image: TensorLike, scale: int = 2) -> tf.Tensor:
    """The mean of each block of `scale` × `scale` pixels.

    Values are not rescaled: divide a downsampled flow by `scale` yourself.

    Args:
        image: [N, H, W, C], with H and W multiples of `scale`.
        scale: The side of a block.

    Returns:
        [N, H / scale, W / scale, C], of the image's type.
    """
    image = floats("image", image)
    return ops_for(image).flow_ops_downsample(image, scale=integer("scale", scale))


@tf.RegisterGradient("FlowOpsDownsample")
def _downsample_gradient(op: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    return raw_ops.flow_ops_downsample_grad(gradient, scale=op.get_attr("scale"))


@tf.RegisterGradient("FlowOpsDownsampleGrad")
def _downsample_second_gradient(op: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    return raw_ops.flow_ops_downsample(gradient, scale=op.get_attr("scale"))
