"""Convolution whose taps move."""

import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, floats, integer, positions, wide_type
from tf_flowops._core.convolution_window import Padding, Window, window
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._native import raw_ops
from tf_flowops.functional._float64 import ops_for
from tf_flowops.functional._second_order import Positions, SecondOrder


def deform_conv2d(
    image: TensorLike,
    offsets: TensorLike,
    kernel: TensorLike,
    mask: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    strides: Spatial = 1,
    padding: Padding = "valid",
    dilations: Spatial = 1,
    groups: int = 1,
) -> tf.Tensor:
    """Deformable convolution (Dai et al. 2017), with the mask of Zhu et al. (2019).

    It is `tf.nn.conv2d` in which each tap is read bilinearly, with zeros outside the image, at its
    usual place plus an offset. All five tensors have gradients.

    Args:
        image: [N, H, W, C].
        offsets: [N, Ho, Wo, G * height * width * 2] in pixels, ordered by offset group, kernel row,
            kernel column, and then (dx, dy). G follows from the shape, and each offset group serves
            C / G consecutive channels. A tap whose offset is not finite reads 0.
        kernel: [height, width, C / groups, filters].
        mask: [N, Ho, Wo, G * height * width], which multiplies the taps, or None.
        bias: [filters], or None.
        strides: The distance between outputs.
        padding: `"valid"` or `"same"` in either case, the zeros on both sides, or
            `[[0, 0], [top, bottom], [left, right], [0, 0]]`.
        dilations: The distance between the taps' usual places.
        groups: Each of this many runs of filters reads its own run of channels.

    Returns:
        [N, Ho, Wo, filters], of the image's type.
    """
    image = floats("image", image)
    wide = wide_type(image)
    return ops_for(image).flow_ops_deform_conv2d(
        image,
        positions("offsets", offsets, wide),
        tf.cast(floats("kernel", kernel), wide),
        [] if mask is None else tf.cast(floats("mask", mask), wide),
        [] if bias is None else tf.cast(floats("bias", bias), wide),
        use_mask=mask is not None,
        use_bias=bias is not None,
        groups=integer("groups", groups),
        **window(strides, padding, dilations)._asdict(),
    )


@tf.RegisterGradient("FlowOpsDeformConv2D")
def _deform_conv_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    image, offsets, kernel, mask, bias = wanted(op)
    mask, bias = mask and op.get_attr("use_mask"), bias and op.get_attr("use_bias")
    gradients = raw_ops.flow_ops_deform_conv2d_grad(
        *op.inputs[:4],
        gradient,
        want_image=image,
        want_offsets=offsets,
        want_kernel=kernel,
        want_mask=mask,
        **attributes(op, [*Window._fields, "groups", "use_mask"]),
    )
    of_bias = tf.reduce_sum(tf.cast(gradient, tf.float32), [0, 1, 2]) if bias else None
    return [*keep_wanted(gradients, [image, offsets, kernel, mask]), of_bias]


@tf.RegisterGradient("FlowOpsDeformConv2DGrad")
def _deform_conv_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    options, has_mask = attributes(op, [*Window._fields, "groups"]), op.get_attr("use_mask")

    def convolve(*inputs: tf.Tensor, use_mask: bool = has_mask) -> tf.Tensor:
        return raw_ops.flow_ops_deform_conv2d(
            *inputs, [], use_mask=use_mask, use_bias=False, **options
        )

    def weighted(weights: tf.Tensor, *inputs: tf.Tensor) -> tf.Tensor:
        return convolve(*inputs[:3], weights * inputs[3] if has_mask else weights, use_mask=True)

    second = SecondOrder(op, incoming, image=0, offsets=1, kernel=2, mask=3)
    return second.by_kernels(convolve, Positions(1, 2, weighted))
