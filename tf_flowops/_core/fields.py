"""Checks and small sums on flow fields and their masks, shared by the tools above the ops."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, positions

Extent: TypeAlias = Any
"""A height or width: an int where tracing knows it, and otherwise a scalar tensor."""

LARGEST_KNOWN = 1e9
"""A flow component beyond this marks its pixel as unknown, as in Middlebury's files."""

BRIGHTEST = 2.0
"""Floats that should be in [0, 1] may overshoot this far. Beyond it they are 0..255 by mistake."""


def as_flow(flow: TensorLike, name: str = "flow") -> tf.Tensor:
    """`flow` as float32 [..., H, W, 2]."""
    flow = positions(name, flow)
    rank = flow.shape.rank
    if rank is not None and (rank < 3 or flow.shape[-1] not in (2, None)):
        raise ValueError(f"{name} must have shape [H, W, 2] or [N, H, W, 2], got {flow.shape}")
    return flow


def as_frames(frames: TensorLike, name: str) -> tf.Tensor:
    """`frames` as float32. Integers are refused, since a cast would leave them in [0, 255]."""
    return tf.cast(floats(name, frames), tf.float32)


def check_same_pixels(**tensors: tf.Tensor) -> None:
    """Refuses tensors that differ in any axis but the channels."""
    (first_name, first), *others = tensors.items()
    for name, other in others:
        if not first.shape[:-1].is_compatible_with(other.shape[:-1]):
            raise ValueError(
                f"{first_name} and {name} must cover the same pixels, "
                f"got shapes {first.shape} and {other.shape}"
            )


def known_flow(
    flow: TensorLike, valid: TensorLike | None = None, name: str = "flow"
) -> tuple[tf.Tensor, tf.Tensor]:
    """Flow with 0 at its unknown pixels, and the bool mask [..., H, W] of the known ones.

    A pixel is unknown where `valid` is 0, or where the flow is NaN, infinite or beyond 1e9.
    """
    flow = as_flow(flow, name)
    known = tf.reduce_all(tf.abs(flow) <= LARGEST_KNOWN, axis=-1)
    if valid is not None:
        given = valid = tf.convert_to_tensor(valid)
        if valid.shape.rank == flow.shape.rank and valid.shape[-1] == 1:
            valid = valid[..., 0]
        if not valid.shape.is_compatible_with(known.shape):
            raise ValueError(
                f"valid must have shape {known.shape}, one value for each pixel of {name}, "
                f"got {given.shape}"
            )
        known = tf.logical_and(*_unbroadcast(known, tf.cast(valid, tf.float32) > 0))
    return tf.where(known[..., None], flow, 0.0), known


def pixel_weights(known: tf.Tensor, valid: TensorLike | None) -> tf.Tensor:
    """The mask `known`, unless `valid` holds floats, which then weigh the known pixels."""
    valid = known if valid is None else tf.convert_to_tensor(valid)
    if not valid.dtype.is_floating:
        return known
    return tf.where(known, tf.reshape(tf.cast(valid, tf.float32), tf.shape(known)), 0.0)


def _unbroadcast(first: tf.Tensor, second: tf.Tensor) -> list[tf.Tensor]:
    """Both as they are, through ops that fail if their shapes differ. XLA ignores assertions."""
    if first.shape.is_fully_defined() and second.shape.is_fully_defined():
        return [first, second]
    name, shape = "must_cover_the_same_pixels", first.shape.merge_with(second.shape)
    ways = (first, second), (second, first)
    return [tf.ensure_shape(tf.broadcast_to(a, tf.shape(b), name), shape) for a, b in ways]


def labelled_difference(
    true: TensorLike, predicted: TensorLike, valid: TensorLike | None
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """predicted - true and the true flow, both 0 at unknown pixels, and the known pixels' mask."""
    true, known = known_flow(true, valid, "true")
    predicted = as_flow(predicted, "predicted")
    check_same_pixels(true=true, predicted=predicted)
    true, predicted = _unbroadcast(true, predicted)
    return tf.where(known[..., None], predicted - true, 0.0), true, known


def length(vectors: tf.Tensor) -> tf.Tensor:
    """The length along the last axis, with a gradient of 0, not NaN, at length 0."""
    squared = tf.reduce_sum(tf.square(vectors), axis=-1)
    zero = tf.equal(squared, 0.0)
    return tf.where(zero, 0.0, tf.sqrt(tf.where(zero, 1.0, squared)))


def masked_mean(values: tf.Tensor, mask: tf.Tensor, axis: TensorLike | None = None) -> tf.Tensor:
    """The mean of `values` under a mask or weights, or 0 where these are 0 everywhere."""
    weights = tf.cast(mask, tf.float32)
    counted = tf.where(tf.cast(mask, tf.bool), tf.cast(values, tf.float32), 0.0)
    total = tf.reduce_sum(counted if mask.dtype.is_bool else counted * weights, axis)
    return tf.math.divide_no_nan(total, tf.reduce_sum(weights, axis))


def size_of(image: tf.Tensor) -> tuple[Extent, Extent]:
    """The height and width of [..., H, W, C]."""
    height, width = (
        tf.shape(image)[axis] if image.shape[axis] is None else image.shape[axis]
        for axis in (-3, -2)
    )
    return height, width


def as_xy(size: Sequence[Extent]) -> tf.Tensor:
    """(height, width) as float32 (x, y), the order of a flow's channels."""
    return tf.cast(tf.stack(size[::-1]), tf.float32)


def pixel_grid(height: Extent, width: Extent) -> tf.Tensor:
    """The (x, y) position of every pixel, as float32 [H, W, 2]."""
    # Cast first: beside a GPU, TensorFlow does int32 arithmetic on the host.
    steps = (tf.cast(tf.range(extent), tf.float32) for extent in (width, height))
    return tf.stack(tf.meshgrid(*steps), axis=-1)


def luminance(image: tf.Tensor) -> tf.Tensor:
    """The grey value [..., 1] of RGB. A one-channel image is its own."""
    if image.shape[-1] == 1:
        return image
    if image.shape[-1] not in (3, None):
        raise ValueError(f"frames must be RGB or grey, with 3 or 1 channels, got {image.shape}")
    # Not a matrix product, which a GPU would round to TF32.
    return tf.reduce_sum(image * [0.2989, 0.5870, 0.1140], axis=-1, keepdims=True)
