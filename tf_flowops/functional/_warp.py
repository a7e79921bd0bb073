"""Bilinear sampling of images."""

import tensorflow as tf
from tensorflow.python.framework import ops

from tf_flowops._core.arguments import TensorLike, choice, features, positions
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._native import raw_ops

BORDERS = ("zero", "clamp")


def backward_warp(image: TensorLike, flow: TensorLike, *, border: str = "zero") -> tf.Tensor:
    """Pulls `image` back along a flow: `out[y, x] = image[y + dy, x + dx]`, read bilinearly.

    With the flow from the first frame to the second, warping the second rebuilds the first.
    At a whole-pixel position the flow's gradient is the slope towards the right or downwards.

    Args:
        image: [N, H, W, C].
        flow: [N, H, W, 2], as (dx, dy) in pixels. NaN gives 0 and no gradient.
        border: What lies outside the image: `"zero"`, or `"clamp"` for the nearest edge pixel.

    Returns:
        A tensor like `image`.
    """
    return raw_ops.flow_ops_warp(
        features("image", image),
        positions("flow", flow),
        relative=True,
        border=choice("border", border, BORDERS),
    )


def sample(image: TensorLike, coords: TensorLike, *, border: str = "zero") -> tf.Tensor:
    """Reads `image` bilinearly at absolute positions. Pixel centres lie on the integers.

    Args:
        image: [N, H, W, C].
        coords: [N, ..., 2], as (x, y) in pixels. NaN gives 0 and no gradient.
        border: What lies outside the image: `"zero"`, or `"clamp"` for the nearest edge pixel.

    Returns:
        [N, ..., C], of the image's type.
    """
    return raw_ops.flow_ops_warp(
        features("image", image),
        positions("coords", coords),
        relative=False,
        border=choice("border", border, BORDERS),
    )


@ops.RegisterGradient("FlowOpsWarp")
def _warp_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    wants = wanted(op)
    gradients = raw_ops.flow_ops_warp_grad(
        *op.inputs,
        gradient,
        want_image=wants[0],
        want_positions=wants[1],
        **attributes(op, ["relative", "border"]),
    )
    return keep_wanted(gradients, wants)


@ops.RegisterGradient("FlowOpsWarpGrad")
def _warp_second_gradient(op: tf.Operation, for_image: tf.Tensor, _: tf.Tensor) -> Gradients:
    """The image's gradient is a splat, whose own gradient is the warp again."""
    if op.get_attr("want_positions"):
        raise LookupError(
            "the warp's gradient for the flow or coordinates has no derivative of its own: "
            "let the inner tape watch only the image, or use tf_flowops.reference"
        )
    image, where, gradient = op.inputs
    options = attributes(op, ["relative", "border"])
    _, of_positions = raw_ops.flow_ops_warp_grad(
        for_image, where, gradient, want_image=False, want_positions=True, **options
    )
    return [tf.zeros_like(image), of_positions, raw_ops.flow_ops_warp(for_image, where, **options)]
