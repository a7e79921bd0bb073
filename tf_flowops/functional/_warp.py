"""Sampling of images and volumes."""

import tensorflow as tf
from tensorflow.python.framework import ops

from tf_flowops._core.arguments import TensorLike, features, positions
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._core.sampling import Sampling, image_or_labels, sampling
from tf_flowops._native import raw_ops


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


def resample(image: TensorLike, where: TensorLike, how: Sampling) -> tf.Tensor:
    """`backward_warp` or `sample`, with any attributes that the op takes."""
    image = image_or_labels(image, how.interpolation)
    where = positions("flow", where) if how.relative else coordinates("coords", where, image)
    if image.dtype.is_floating:
        return raw_ops.flow_ops_warp(features("image", image), where, **how._asdict())

    def move(words: tf.Tensor) -> tf.Tensor:
        return raw_ops.flow_ops_warp_labels(words, where, relative=how.relative, border=how.border)

    if image.dtype.size <= 4:
        return tf.cast(move(tf.cast(image, tf.int32)), image.dtype)
    low, high = map(move, tf.unstack(tf.bitcast(image, tf.int32), 2, axis=-1))
    return tf.bitcast(tf.stack([low, high], -1), image.dtype)


ops.NotDifferentiable("FlowOpsWarpLabels")


@ops.RegisterGradient("FlowOpsWarp")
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


@ops.RegisterGradient("FlowOpsWarpGrad")
def _warp_second_gradient(op: tf.Operation, for_image: tf.Tensor, _: tf.Tensor) -> Gradients:
    """The image's gradient is a splat, whose own gradient is the warp again."""
    if op.get_attr("want_positions"):
        raise LookupError(
            "the warp's gradient for the flow or coordinates has no derivative of its own: "
            "let the inner tape watch only the image, or use tf_flowops.reference"
        )
    image, where, gradient = op.inputs
    options = attributes(op, Sampling._fields)
    _, of_positions = raw_ops.flow_ops_warp_grad(
        for_image, where, gradient, want_image=False, want_positions=True, **options
    )
    return [tf.zeros_like(image), of_positions, raw_ops.flow_ops_warp(for_image, where, **options)]
