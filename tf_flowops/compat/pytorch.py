"""PyTorch's `grid_sample` and torchvision's `deform_conv2d`, with their layouts and numbers."""

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import Spatial, TensorLike, choice, floats, pair, sizes, wide_type
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.sampling import INTERPOLATIONS, Sampling
from tf_flowops.compat._layout import to_nchw, to_nhwc


def grid_sample(
    input: TensorLike,
    grid: TensorLike,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """`torch.nn.functional.grid_sample`.

    Args:
        input: [N, C, H, W], or [N, C, D, H, W].
        grid: [N, Ho, Wo, 2] as (x, y), or [N, Do, Ho, Wo, 3] as (x, y, z). The input spans -1 to 1.
        mode: `"bilinear"`; `"nearest"`, which rounds halves to even; or in 2-D `"bicubic"`, which
            is Keys' kernel with a = -0.75.
        padding_mode: `"zeros"`, `"border"` or `"reflection"`.
        align_corners: Whether -1 and 1 are the edge pixels' centres, and not their outer edges.
        name: A name scope.

    Returns:
        [N, C, Ho, Wo], or [N, C, Do, Ho, Wo].
    """
    choice("mode", mode, INTERPOLATIONS)
    choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    with tf.name_scope(name or "grid_sample"):
        input, grid = floats("input", input), floats("grid", grid)
        rank = _shared_rank(input, grid)
        image = tf.transpose(input, [0, *range(2, rank), 1])
        grid = coordinates("grid", grid, image, wide_type(image), scale=2)
        sides = tf.cast(tf.stack(sizes(image, rank)[-2:0:-1]), grid.dtype)
        margin = 0.0 if align_corners else 0.5  # from an edge pixel's centre to -1 or 1
        where = (grid + 1) * ((sides - 1) / 2 + margin) - margin

        border = "zero" if padding_mode == "zeros" else "clamp"
        if mode == "bicubic":
            mode = "sharp_bicubic"
            if padding_mode == "reflection":
                border = "reflect" if align_corners else "symmetric"
        elif padding_mode != "zeros":
            # Here PyTorch moves the position, not its taps. That decides its ties and its kinks.
            if padding_mode == "reflection":
                where = _reflect(where + margin, sides - 1 + 2 * margin) - margin
            where = tf.where(where <= 0, tf.zeros([], where.dtype), where)
        if mode == "nearest":
            where += tf.stop_gradient(_to_even(where))
        samples = functional.resample(image, where, Sampling(False, border, mode))
        return tf.transpose(samples, [0, rank - 1, *range(1, rank - 1)])


def deform_conv2d(
    input: TensorLike,
    offset: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Spatial = (1, 1),
    padding: Spatial = (0, 0),
    dilation: Spatial = (1, 1),
    mask: TensorLike | None = None,
    name: str | None = None,
) -> tf.Tensor:
    """`torchvision.ops.deform_conv2d`.

    Args:
        input: [N, C, H, W].
        offset: [N, G * height * width * 2, Ho, Wo], ordered by offset group, kernel row, kernel
            column, and then (dy, dx).
        weight: [filters, C / groups, height, width]. The groups follow from this shape.
        bias: [filters], or None.
        stride: The distance between outputs.
        padding: The zeros on both sides.
        dilation: The distance between the taps' usual places.
        mask: [N, G * height * width, Ho, Wo], or None.
        name: A name scope.

    Returns:
        [N, filters, Ho, Wo].
    """
    with tf.name_scope(name or "deform_conv2d"):
        image, offsets = to_nhwc("input", input), to_nhwc("offset", offset)
        weight = floats("weight", weight)
        channels, per_group = image.shape[3], weight.shape[1] if weight.shape.rank == 4 else None
        if not channels or not per_group or channels % per_group:
            raise ValueError(
                "weight must have shape [filters, C / groups, height, width] for an input with a "
                f"known number of channels C, got {weight.shape} and C = {channels}"
            )
        *outputs, numbers = sizes(offsets, 4)
        if isinstance(numbers, int) and numbers % 2:
            raise ValueError(f"offset must hold (dy, dx) pairs, got {numbers} channels")
        swapped = tf.reverse(tf.reshape(offsets, [*outputs, numbers // 2, 2]), [-1])
        output = functional.deform_conv2d(
            image,
            tf.reshape(swapped, [*outputs, numbers]),
            tf.transpose(weight, [2, 3, 1, 0]),
            None if mask is None else to_nhwc("mask", mask),
            bias,
            strides=pair("stride", stride),
            padding=pair("padding", padding, 0),
            dilations=pair("dilation", dilation),
            groups=channels // per_group,
        )
        return to_nchw(output)


def _shared_rank(input: tf.Tensor, grid: tf.Tensor) -> int:
    for rank in 4, 5:
        fits = input.shape.is_compatible_with([None] * rank)
        fits &= grid.shape.is_compatible_with([None] * (rank - 1) + [rank - 2])
        if fits and (input.shape.rank or grid.shape.rank):
            return rank
    raise ValueError(
        "input and grid must have shapes [N, C, H, W] and [N, Ho, Wo, 2], or [N, C, D, H, W] and "
        f"[N, Do, Ho, Wo, 3], of which one has a known rank, got {input.shape} and {grid.shape}"
    )


def _reflect(where: tf.Tensor, span: tf.Tensor) -> tf.Tensor:
    """Into [0, span]."""
    within = tf.abs(where) % tf.maximum(2 * span, 1)
    return tf.where(within < span, within, 2 * span - within)


def _to_even(where: tf.Tensor) -> tf.Tensor:
    """What to add, so that a half rounds to even. The op rounds it up."""
    return -0.5 * tf.cast(tf.equal(where - 2 * tf.floor(where / 2), 0.5), where.dtype)
