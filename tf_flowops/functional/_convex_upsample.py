"""RAFT's learned upsampling."""

from functools import partial

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, integer, narrowed, wide_type
from tf_flowops._core.gradients import Gradients, keep_wanted, wanted
from tf_flowops._native import raw_ops
from tf_flowops.functional._float64 import ops_for
from tf_flowops.functional._second_order import SecondOrder
from tf_flowops.reference import raw_ops as twins


def convex_upsample(flow: TensorLike, mask: TensorLike, factor: int = 8) -> tf.Tensor:
    """Enlarges a flow: each fine pixel is a weighted mean of the 3 x 3 coarse pixels around it.

    The vectors are multiplied by `factor`. Neighbours outside the image count as zero flow.

    Args:
        flow: [N, H, W, C].
        mask: [N, H, W, 9 * factor * factor], logits for a softmax over the nine neighbours. The
            neighbour varies slowest, then the fine pixel's row, then its column.
        factor: The enlargement, at most 256.

    Returns:
        [N, factor * H, factor * W, C], of the flow's type. The mask's type may differ.
    """
    flow, mask = floats("flow", flow), floats("mask", mask)
    upsampled = ops_for(flow).flow_ops_convex_upsample(
        tf.cast(flow, wide_type(flow)),
        mask if flow.dtype == tf.float64 else narrowed(mask),
        factor=integer("factor", factor, 1, 256),
    )
    return tf.cast(upsampled, flow.dtype)


@tf.RegisterGradient("FlowOpsConvexUpsample")
def _convex_upsample_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    wants = wanted(op)
    gradients = raw_ops.flow_ops_convex_upsample_grad(
        *op.inputs, gradient, factor=op.get_attr("factor"), want_flow=wants[0], want_mask=wants[1]
    )
    return keep_wanted(gradients, wants)


@tf.RegisterGradient("FlowOpsConvexUpsampleGrad")
def _convex_upsample_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    second, factor = SecondOrder(op, incoming, flow=0, mask=1), op.get_attr("factor")
    if second.moves("mask"):
        return second.by_formula(partial(twins.flow_ops_convex_upsample, factor=factor))
    return second.by_kernels(partial(raw_ops.flow_ops_convex_upsample, factor=factor))
