"""Forward warping of images by splatting."""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, positions, wide_type
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._core.splat_modes import MODES_WITH_METRIC, check_mode
from tf_flowops._native import raw_ops
from tf_flowops.functional._float64 import ops_for
from tf_flowops.functional._second_order import Positions, SecondOrder
from tf_flowops.reference import raw_ops as twins


def softsplat(
    image: TensorLike, flow: TensorLike, metric: TensorLike = None, *, mode: str
) -> tf.Tensor:
    """Pushes `image` along a flow (Niklaus and Liu 2020).

    Each pixel is shared bilinearly among the four pixels around (x + dx, y + dy). With the flow
    from the first frame to the second, splatting the first predicts the second. Pixels that
    receive nothing are 0.

    Args:
        image: [N, H, W, C].
        flow: [N, H, W, 2], as (dx, dy) in pixels. What is not finite adds nothing.
        metric: [N, H, W, 1], each pixel's importance. Only for `"linear"` and `"softmax"`.
        mode: What becomes of pixels that land together: their `"sum"`, their `"average"`, or their
            mean weighted by the metric (`"linear"`) or by its exponential (`"softmax"`).

    Returns:
        A tensor like `image`.
    """
    return splat(image, flow, metric, mode, "exact")


def splat(
    image: TensorLike, flow: TensorLike, metric: TensorLike, mode: str, denominator: str
) -> tf.Tensor:
    """`softsplat`, with a choice of how to divide by a small or absent weight."""
    check_mode(mode, metric)
    image = floats("image", image)
    flow = positions("flow", flow, wide_type(image))
    metric = positions("metric", [] if metric is None else metric, wide_type(image))
    results = ops_for(image).flow_ops_softsplat(
        image, flow, metric, mode=mode, denominator=denominator
    )
    return results.splatted


@tf.RegisterGradient("FlowOpsSoftsplat")
def _softsplat_gradient(op: tf.Operation, gradient: tf.Tensor, _totals: tf.Tensor) -> Gradients:
    options = attributes(op, ["mode", "denominator"])
    mode = options["mode"]
    image, flow, metric = op.inputs
    splatted, totals = op.outputs
    wants = wanted(op)
    wants[2] &= mode in MODES_WITH_METRIC
    if mode == "sum" or not any(wants[1:]):
        splatted = tf.constant([])
    elif image.dtype != tf.float32:
        # These gradients divide a small difference from the output by a small weight, so they
        # need the output as it was before rounding.
        splatted, totals = raw_ops.flow_ops_softsplat(
            tf.cast(image, tf.float32), flow, metric, **options
        )
    gradients = raw_ops.flow_ops_softsplat_grad(
        *op.inputs,
        splatted,
        totals,
        gradient,
        want_image=wants[0],
        want_flow=wants[1],
        want_metric=wants[2],
        **options,
    )
    return keep_wanted(gradients, wants)


@tf.RegisterGradient("FlowOpsSoftsplatGrad")
def _softsplat_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    """The op's other inputs are results of the first three, whose gradients account for them."""
    second = SecondOrder(op, incoming, image=0, flow=1, metric=2)
    options = attributes(op, ["mode", "denominator"])
    if options["mode"] != "sum" and (second.moves("flow") or second.moves("metric")):
        return second.by_formula(lambda *inputs: twins.flow_ops_softsplat(*inputs[:3], **options))

    def splatted(*inputs: tf.Tensor) -> tf.Tensor:
        return raw_ops.flow_ops_softsplat(*inputs[:3], **options).splatted

    return second.by_kernels(
        splatted, Positions(1, 2, lambda weights, image, *rest: splatted(weights * image, *rest))
    )
