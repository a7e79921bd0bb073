"""Sampling of images and volumes."""

from functools import partial

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, positions, wide_type
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._core.sampling import Sampling, image_or_labels, sampling
from tf_flowops._native import raw_ops
from tf_flowops._native.tf_internals import is_deterministic
from tf_flowops.functional._float64 import ops_for
from tf_flowops.functional._second_order import Positions, SecondOrder, cell_ends
from tf_flowops.reference import raw_ops as twins


def backward_warp(
    image: TensorLike, flow: TensorLike, *, border: str = "zero", interpolation: str = "bilinear"
) -> tf.Tensor:
    """Pulls `image` back along a flow: `out[y, x] = image[y + dy, x + dx]`.

    With the flow from the first frame to the second, warping the second rebuilds the first.
    At a whole-pixel position the flow's bilinear gradient is the slope towards the right or
    downwards.

    Args:
        image: [N, H, W, C], or a volume [N, D, H, W, C].
        flow: [N, H, W, 2] as (dx, dy) in pixels, or for a volume [N, D, H, W, 3] as (dx, dy, dz).
            NaN gives 0 and no gradient.
        border: What a tap outside the image reads: `"zero"`, `"clamp"` for the nearest edge pixel,
            `"reflect"` for the mirror image about the edge pixels' centres, or `"wrap"`.
        interpolation: `"bilinear"`, which is trilinear in a volume; `"nearest"`, which rounds
            halves up and also takes a label map of integers or bools; or for images `"bicubic"`,
            which is Keys' kernel with a = -0.5.

    Returns:
        A tensor like `image`.
    """
    return resample(image, flow, sampling(True, border, interpolation))


def sample(
    image: TensorLike, coords: TensorLike, *, border: str = "zero", interpolation: str = "bilinear"
) -> tf.Tensor:
    """Reads `image` at absolute positions. Pixel centres lie on the integers.

    Args:
        image: [N, H, W, C], or a volume [N, D, H, W, C].
        coords: [N, ..., 2] as (x, y) in pixels, or for a volume [N, ..., 3] as (x, y, z). NaN gives
            0 and no gradient. bfloat16 is refused where a side of the image exceeds 256 pixels, and
            float16 where one exceeds 2048.
        border: As for `backward_warp`.
        interpolation: As for `backward_warp`.

    Returns:
        [N, ..., C], of the image's type.
    """
    return resample(image, coords, sampling(False, border, interpolation))


@tf.autograph.experimental.do_not_convert
def resample(image: TensorLike, where: TensorLike, how: Sampling) -> tf.Tensor:
    """`backward_warp` or `sample`, with any attributes that the op takes."""
    image = image_or_labels(image, how.interpolation)
    if how.relative:
        where = positions("flow", where, wide_type(image))
    else:
        where = coordinates("coords", where, image, wide_type(image))
    if image.dtype.is_floating:
        return ops_for(image).flow_ops_warp(image, where, **how._asdict())

    def move(words: tf.Tensor) -> tf.Tensor:
        return raw_ops.flow_ops_warp_labels(words, where, relative=how.relative, border=how.border)

    if image.dtype.size <= 4:
        return tf.cast(move(tf.cast(image, tf.int32)), image.dtype)
    low, high = map(move, tf.unstack(tf.bitcast(image, tf.int32), 2, axis=-1))
    return tf.bitcast(tf.stack([low, high], -1), image.dtype)


tf.no_gradient("FlowOpsWarpLabels")


@tf.RegisterGradient("FlowOpsWarp")
def _warp_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    wants = wanted(op)
    gradients = raw_ops.flow_ops_warp_grad(
        *op.inputs,
        gradient,
        want_image=wants[0],
        want_positions=wants[1],
        **attributes(op, Sampling._fields),
    )
    return keep_wanted(gradients, wants)


@tf.RegisterGradient("FlowOpsWarpGrad")
def _warp_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    options = attributes(op, Sampling._fields)
    warp, axes = partial(raw_ops.flow_ops_warp, **options), op.inputs[1].shape[-1]
    for_image, for_positions = incoming

    def second(for_positions: tf.Tensor | None) -> SecondOrder:
        return SecondOrder(op, (for_image, for_positions), image=0, positions=1)

    is_flat = options["interpolation"] == "nearest"
    if is_flat or for_positions is None or not op.get_attr("want_positions"):
        return second(None).by_kernels(warp)
    if options["interpolation"] != "bilinear":
        return second(for_positions).by_formula(partial(twins.flow_ops_warp, **options))
    if axes == 2 and options["border"] in ("zero", "clamp") and not is_deterministic():
        parts = zip(second(None).by_kernels(warp), _fused_slopes(op, for_positions), strict=True)
        return [b if a is None else a if b is None else a + b for a, b in parts]
    if axes is None:  # perhaps a volume. If not, no component is z, and that slope is 0
        for_positions, axes = tf.concat([for_positions] * 2, -1)[..., :3], 3
    return second(for_positions).by_kernels(warp, Positions(1, axes))


def _fused_slopes(op: tf.Operation, direction: tf.Tensor) -> Gradients:
    """What `Positions` finds with four warps and their gradients, in one op."""
    wants = wanted(op)
    gradients = raw_ops.flow_ops_warp_grad_grad(
        *(tf.cast(tensor, tf.float32) for tensor in op.inputs),
        direction,
        want_image=wants[0],
        want_positions=wants[1],
        want_gradient=wants[2],
        **attributes(op, ["relative", "border"]),
    )
    typed = [tf.cast(g, tensor.dtype) for g, tensor in zip(gradients, op.inputs, strict=True)]
    return keep_wanted(typed, wants)


@tf.RegisterGradient("FlowOpsWarpGradGrad")
def _warp_third_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    warp = partial(raw_ops.flow_ops_warp, **attributes(op, ["relative", "border"]))

    def positions_gradient(image: tf.Tensor, where: tf.Tensor, gradient: tf.Tensor) -> tf.Tensor:
        slopes = [warp(image, end) - warp(image, start) for start, end in cell_ends(where, 2)]
        return tf.stack([tf.reduce_sum(gradient * slope, -1) for slope in slopes], -1)

    return SecondOrder(op, incoming, image=0, positions=1, gradient=2).by_formula(
        positions_gradient
    )
