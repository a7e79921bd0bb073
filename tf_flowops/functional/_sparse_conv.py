"""Direct convolution with pruned weights."""

from functools import partial

import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, floats, integer, wide_type
from tf_flowops._core.convolution_window import Padding, Window, window
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._core.sparse_kernel import (
    KERNEL_ATTRIBUTES,
    SparseKernel,
    structure,
)
from tf_flowops._native import raw_ops
from tf_flowops.functional._float64 import ops_for
from tf_flowops.functional._second_order import SecondOrder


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
    """`tf.nn.conv2d` in time that follows the number of stored weights, after Escoin (Chen 2018).

    There are gradients to `image`, `kernel.values` and `bias`. CSR arrays that are unsorted or out
    of range are an error on the CPU. A GPU cannot raise, and fills the output with NaN.

    Args:
        image: [N, H, W, C].
        kernel: Of shape (height, width, C / groups, filters).
        bias: [filters], or None.
        strides: The distance between outputs.
        padding: `"valid"` or `"same"` in either case, the zeros on both sides, or
            `[[0, 0], [top, bottom], [left, right], [0, 0]]`.
        dilations: The distance between taps.
        groups: Each of this many runs of filters reads its own run of channels.
        relu: Whether a ReLU follows the bias.

    Returns:
        [N, Ho, Wo, filters], of the image's type.
    """
    if not isinstance(kernel, SparseKernel):
        raise TypeError(
            f"kernel must be a SparseKernel, got {type(kernel).__name__}: make one with "
            "SparseKernel.from_dense(kernel)"
        )
    image = floats("image", image)
    return ops_for(image).flow_ops_sparse_conv2d(
        image,
        values=tf.cast(floats("values", kernel.values), wide_type(image)),
        bias=[] if bias is None else tf.cast(floats("bias", bias), wide_type(image)),
        use_bias=bias is not None,
        relu=bool(relu),
        groups=integer("groups", groups),
        **structure(kernel),
        **window(strides, padding, dilations)._asdict(),
    )


@tf.RegisterGradient("FlowOpsSparseConv2D")
def _sparse_conv_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    want_image, _, _, want_values, want_bias = wanted(op)
    if op.get_attr("relu"):
        gradient = tf.raw_ops.ReluGrad(gradients=gradient, features=op.outputs[0])
    gradients = raw_ops.flow_ops_sparse_conv2d_grad(
        *op.inputs[:4],
        gradient,
        want_image=want_image,
        want_values=want_values,
        **attributes(op, [*KERNEL_ATTRIBUTES, *Window._fields, "groups"]),
    )
    image, values = keep_wanted(gradients, [want_image, want_values])
    bias = None
    if want_bias and op.get_attr("use_bias"):
        bias = tf.reduce_sum(tf.cast(gradient, tf.float32), [0, 1, 2])
    return [image, None, None, values, bias]


@tf.RegisterGradient("FlowOpsSparseConv2DGrad")
def _sparse_conv_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    options = attributes(op, [*KERNEL_ATTRIBUTES, *Window._fields, "groups"])
    convolve = partial(raw_ops.flow_ops_sparse_conv2d, bias=[], use_bias=False, relu=False)
    return SecondOrder(op, incoming, image=0, values=3).by_kernels(partial(convolve, **options))
