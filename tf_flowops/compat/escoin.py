"""The sparse convolution of Escoin (Chen 2018), channels-first, with tensors for its pointers."""

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import Spatial, TensorLike, integer, pair, sizes
from tf_flowops.compat._layout import to_nchw, to_nhwc


def sparse_conv(
    input: TensorLike,
    rowptr: TensorLike,
    colidx: TensorLike,
    values: TensorLike,
    kernel_size: Spatial,
    bias: TensorLike | None = None,
    stride: Spatial = 1,
    padding: Spatial = 0,
    dilation: Spatial = 1,
    groups: int = 1,
    relu: bool = False,
    name: str | None = None,
) -> tf.Tensor:
    """[N, M, Ho, Wo] from `input` [N, C, H, W] and one CSR over all groups, not stretched."""
    image, rowptr = to_nhwc("input", input), tf.convert_to_tensor(rowptr)
    channels = image.shape[3]
    if channels is None or rowptr.shape.rank != 1 or rowptr.shape[0] is None:
        raise ValueError(
            f"input needs a known number of channels and rowptr a known shape [M + 1], got "
            f"{channels} and {rowptr.shape}"
        )
    if channels % integer("groups", groups):
        raise ValueError(f"groups must divide the {channels} channels, got {groups}")
    shape = (*pair("kernel_size", kernel_size), channels // groups, rowptr.shape[0] - 1)
    with tf.name_scope(name or "sparse_conv"):
        output = functional.sparse_conv2d(
            image,
            functional.SparseKernel(values, rowptr, colidx, shape),
            bias,
            strides=pair("stride", stride),
            padding=pair("padding", padding, 0),
            dilations=pair("dilation", dilation),
            groups=groups,
            relu=relu,
        )
        return to_nchw(output)


def kernel_stretch(
    colidx: TensorLike,
    input_size: Spatial,
    padding: Spatial,
    kernel_size: Spatial,
    name: str | None = None,
) -> tf.Tensor:
    """`colidx` as offsets into the buffer of `padding_input_alignment`, in a new tensor."""
    height, width = pair("input_size", input_size)
    pad_y, pad_x = pair("padding", padding, 0)
    rows, columns = pair("kernel_size", kernel_size)
    colidx = tf.convert_to_tensor(colidx)
    if not colidx.dtype.is_integer:
        raise TypeError(f"colidx must hold integers, got {colidx.dtype.name}")
    with tf.name_scope(name or "kernel_stretch"):
        channel, y, x = colidx // (rows * columns), colidx // columns % rows, colidx % columns
        return (channel * (height + pad_y) + y) * (width + pad_x) + x


def padding_input_alignment(
    input: TensorLike, padding: Spatial, name: str | None = None
) -> tf.Tensor:
    """[N, C, H, W] as flat buffers in which neighbouring rows and channels share their zeros.

    The result is [N, C(H + ph)(W + pw) + max(ph(W + 2pw), pw)], which covers every read.
    """
    pad_y, pad_x = pair("padding", padding, 0)
    image = tf.convert_to_tensor(input)
    if image.shape.rank not in (4, None):
        raise ValueError(f"input must have shape [N, C, H, W], got {image.shape.as_list()}")
    with tf.name_scope(name or "padding_input_alignment"):
        batch, channels, height, width = sizes(image, 4)
        padded = tf.pad(image, [(0, 0), (0, 0), (pad_y, 0), (pad_x, 0)])
        flat = tf.reshape(padded, [batch, channels * (height + pad_y) * (width + pad_x)])
        return tf.pad(flat, [(0, 0), (0, pad_y * (width + 2 * pad_x) if pad_y else pad_x)])
