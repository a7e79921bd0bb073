"""Checks and small sums on flow fields and their masks, shared by the tools above the ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, positions

Extent: TypeAlias = Any
"""A height or width: an int where tracing knows it, and otherwise a scalar tensor."""

LARGEST_KNOWN = 1e9
"""A flow component beyond this marks its pixel as unknown, as in Middlebury's files."""

BRIGHTEST = 2.0
"""Floats that should be in [0, 1] may overshoot this far. Beyond it they are 0..255 by mistake."""


def as_flow(flow: TensorLike, name: str = "flow", *, volumes: bool = False) -> tf.Tensor:
    """`flow` as float32 [..., H, W, 2], or with `volumes` also [N, D, H, W, 3]."""
    flow = positions(name, flow)
    rank = flow.shape.rank
    if rank is None or (rank >= 3 and flow.shape[-1] in (2, None)):
        return flow
    # Without its batch axis, a volume would look like images' flow with a third channel.
    if volumes and rank == 5 and flow.shape[-1] == 3:
        return flow
    also = ", or for volumes [N, D, H, W, 3]" if volumes else ""
    raise ValueError(f"{name} must have shape [H, W, 2] or [N, H, W, 2]{also}, got {flow.shape}")


def axes_of(flow: tf.Tensor) -> int:
    """3 for the flow of volumes, and otherwise 2."""
    return 3 if flow.shape[-1] == 3 else 2


def batched(function: Callable[..., tf.Tensor], *images: tf.Tensor, axes: int = 2) -> tf.Tensor:
    """Calls a function of batches, on images that may lack the batch axis."""
    rank = images[0].shape.rank
    if rank == 3 and axes == 2:
        return function(*(image[None] for image in images))[0]
    if rank not in (axes + 2, None):
        expected = "[H, W, C] or [N, H, W, C]" if axes == 2 else "[N, D, H, W, C] for a volume"
        raise ValueError(f"expected shape {expected}, got {images[0].shape}")
    return function(*images)


def as_size(size: Sequence[Extent] | tf.Tensor) -> tuple[Extent, ...]:
    extents = tf.unstack(size) if tf.is_tensor(size) else size
    if (
        isinstance(extents, int)
        or len(extents) not in (2, 3)
        or not all(tf.is_symbolic_tensor(e) or (e >= 1 and e == int(e)) for e in extents)
    ):
        raise ValueError(
            "size must be (height, width) or for volumes (depth, height, width), whole and "
            f"positive, got {size}"
        )
    return tuple(e if tf.is_symbolic_tensor(e) else int(e) for e in extents)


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
    flow: TensorLike, valid: TensorLike | None = None, name: str = "flow", *, volumes: bool = False
) -> tuple[tf.Tensor, tf.Tensor]:
    """Flow with 0 at its unknown pixels, and the bool mask [..., H, W] of the known ones.

    A pixel is unknown where `valid` is 0, or where the flow is NaN, infinite or beyond 1e9.
    """
    flow = as_flow(flow, name, volumes=volumes)
    return known_values(flow, valid, name)


def known_values(
    values: tf.Tensor, valid: TensorLike | None, name: str
) -> tuple[tf.Tensor, tf.Tensor]:
    """`known_flow` for float32 with any number of channels."""
    known = tf.reduce_all(tf.abs(values) <= LARGEST_KNOWN, axis=-1)
    if valid is not None:
        given = valid = tf.convert_to_tensor(valid)
        if valid.shape.rank == values.shape.rank and valid.shape[-1] == 1:
            valid = valid[..., 0]
        if not valid.shape.is_compatible_with(known.shape):
            raise ValueError(
                f"valid must have shape {known.shape}, one value for each pixel of {name}, "
                f"got {given.shape}"
            )
        known = tf.logical_and(*_unbroadcast(known, tf.cast(valid, tf.float32) > 0))
    return tf.where(known[..., None], values, 0.0), known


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
    true: TensorLike, predicted: TensorLike, valid: TensorLike | None, *, volumes: bool = False
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """predicted - true and the true flow, both 0 at unknown pixels, and the known pixels' mask."""
    true, known = known_flow(true, valid, "true", volumes=volumes)
    predicted = as_flow(predicted, "predicted", volumes=volumes)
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
    height, width = sides_of(image, 2)
    return height, width


def sides_of(image: tf.Tensor, axes: int) -> tuple[Extent, ...]:
    """The sizes of that many axes before the channels."""
    return tuple(
        tf.shape(image)[axis] if image.shape[axis] is None else image.shape[axis]
        for axis in range(-1 - axes, -1)
    )


def as_xy(size: Sequence[Extent]) -> tf.Tensor:
    """(height, width) as float32 (x, y), the order of a flow's channels."""
    return tf.cast(tf.stack(size[::-1]), tf.float32)


def pixel_grid(*size: Extent) -> tf.Tensor:
    """The (x, y) position of every pixel, as float32 [H, W, 2], or (x, y, z) as [D, H, W, 3]."""
    # Cast first: beside a GPU, TensorFlow does int32 arithmetic on the host.
    steps = (tf.cast(tf.range(extent), tf.float32) for extent in size)
    return tf.stack(tf.meshgrid(*steps, indexing="ij")[::-1], axis=-1)


def luminance(image: tf.Tensor) -> tf.Tensor:
    """The grey value [..., 1] of RGB. A one-channel image is its own."""
    if image.shape[-1] == 1:
        return image
    if image.shape[-1] not in (3, None):
        raise ValueError(f"frames must be RGB or grey, with 3 or 1 channels, got {image.shape}")
    # Not a matrix product, which a GPU would round to TF32.
    return tf.reduce_sum(image * [0.2989, 0.5870, 0.1140], axis=-1, keepdims=True)


def with_channels(frames: tf.Tensor, channels: int) -> tf.Tensor:
    """Grey, RGB or RGBA floats as RGB or RGBA, or as they are."""
    if frames.shape[-1] == channels:
        return frames
    colours = tf.concat([frames] * 3, -1) if frames.shape[-1] == 1 else frames[..., :3]
    return colours if channels == 3 else tf.concat([colours, tf.ones_like(frames[..., :1])], -1)


def as_type(frames: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Floats in [0, 1] as uint8 or uint16, or as they are."""
    if dtype.is_floating:
        return frames
    return tf.cast(tf.clip_by_value(frames, 0.0, 1.0) * dtype.max + 0.5, dtype)


def rimmed(images: tf.Tensor) -> tf.Tensor:
    """Images [N, H, W, C] with their outer pixels repeated once."""
    return tf.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)], "SYMMETRIC")


def shrink_factor(size: Sequence[int], most_pixels: float) -> int:
    """The least whole number by which to divide each side, to leave at most that many pixels."""
    return max(1, math.ceil(math.sqrt(math.prod(size) / most_pixels)))
