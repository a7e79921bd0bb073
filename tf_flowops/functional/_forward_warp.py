"""The density of where pixels land."""

from typing import NoReturn

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, positions, wide_type
from tf_flowops._core.gradients import Gradients
from tf_flowops._native import raw_ops
from tf_flowops.functional._float64 import ops_for
from tf_flowops.functional._second_order import SecondOrder
from tf_flowops.reference import raw_ops as twins


def forward_warp(flow: TensorLike, *refused: NoReturn) -> tf.Tensor:
    """How densely pixels land on each place, as in UnFlow (Meister, Hur and Roth 2018).

    Each pixel adds exp(-distance² / 2) to the 9 × 9 pixels around its target. Undisturbed pixels
    read about 2π, and those that the motion uncovers about 0. To move an image, use `softsplat`.

    Args:
        flow: [N, H, W, 2], as (dx, dy) in pixels. What is not finite adds nothing.

    Returns:
        [N, H, W, 1], in float32, or in float64 if the flow is.
    """
    if refused:
        raise TypeError("forward_warp takes only a flow: softsplat(image, flow) moves an image")
    flow = tf.convert_to_tensor(flow)
    return ops_for(flow).flow_ops_forward_warp(positions("flow", flow, wide_type(flow)))


@tf.RegisterGradient("FlowOpsForwardWarp")
def _forward_warp_gradient(op: tf.Operation, gradient: tf.Tensor) -> tf.Tensor:
    return raw_ops.flow_ops_forward_warp_grad(op.inputs[0], gradient)


@tf.RegisterGradient("FlowOpsForwardWarpGrad")
def _forward_warp_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    return SecondOrder(op, incoming, flow=0).by_formula(twins.flow_ops_forward_warp)
