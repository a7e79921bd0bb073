"""Resizing images, volumes and their flow."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import (
    Extent,
    as_flow,
    as_frames,
    as_size,
    as_xy,
    batched,
    known_flow,
    pixel_grid,
    sides_of,
)
from tf_flowops.functional import sample


def resize_image(image: TensorLike, size: Sequence[Extent] | tf.Tensor) -> tf.Tensor:
    """Resizes to (height, width), or volumes to (depth, height, width). Values are not rescaled.

    Enlarging is bilinear with half-pixel centres, and shrinking averages over each new pixel's
    area. Unlike `tf.image.resize`, both have a gradient under XLA.
    """
    size = as_size(size)

    def resize(batch: tf.Tensor) -> tf.Tensor:
        old, samples = sides_of(batch, len(size)), _samples_per_pixel(batch, size)
        dense = [extent * count for extent, count in zip(size, samples, strict=True)]
        if not all(map(_known_equal, old, dense)):
            coords = (pixel_grid(*dense) + 0.5) * (as_xy(old) / as_xy(dense)) - 0.5
            coords = tf.tile(coords[None], [tf.shape(batch)[0], *[1] * len(size), 1])
            batch = sample(batch, coords, border="clamp")
        return _block_means(batch, size, samples)

    return batched(resize, as_frames(image, "image"), axes=len(size))


def resize_flow(flow: TensorLike, size: Sequence[Extent] | tf.Tensor) -> tf.Tensor:
    """Resizes dense flow as `resize_image` does, and scales its vectors to the new pixels.

    Flow (8, 4) resized from 64×128 to 32×32 becomes (2, 2).
    """
    flow = as_flow(flow, volumes=True)
    size = _size_for(flow, size)
    return resize_image(flow, size) * (as_xy(size) / as_xy(sides_of(flow, len(size))))


def resize_sparse_flow(
    flow: TensorLike, valid: TensorLike | None, size: Sequence[Extent] | tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`resize_flow` over the known pixels alone. Returns the new flow and validity mask."""
    flow, known = known_flow(flow, valid, volumes=True)
    size = _size_for(flow, size)
    share = resize_image(tf.cast(known, tf.float32)[..., None], size)
    samples = math.prod(_samples_per_pixel(flow, size))
    # Along each axis, a sample's nearest pixel has a weight of at least a half.
    known = share * tf.cast(samples, tf.float32) >= 0.5 ** len(size)
    flow = resize_flow(flow, size) / tf.where(known, share, 1.0)
    return tf.where(known, flow, 0.0), known[..., 0]


def _size_for(flow: tf.Tensor, size: Sequence[Extent] | tf.Tensor) -> tuple[Extent, ...]:
    size = as_size(size)
    if flow.shape[-1] not in (len(size), None):
        raise ValueError(f"size must be {flow.shape[-1]} numbers for flow {flow.shape}, got {size}")
    return size


def _known_equal(first: Extent, second: Extent) -> bool:
    return isinstance(first, int) and isinstance(second, int) and first == second


def _samples_per_pixel(image: tf.Tensor, size: Sequence[Extent]) -> list[Extent]:
    """How many samples a new pixel averages along each axis, so that no old pixel is skipped."""
    sides = sides_of(image, len(size))
    return [(old + new - 1) // new for old, new in zip(sides, size, strict=True)]


def _block_means(batch: tf.Tensor, size: Sequence[Extent], block: Sequence[Extent]) -> tf.Tensor:
    count, channels = tf.shape(batch)[0], batch.shape[-1] or tf.shape(batch)[-1]
    if len(size) == 3:  # the depth apart, since TensorFlow cannot broadcast over so many axes
        planes = [count * size[0], block[0], *sides_of(batch, 2), channels]
        batch, images = tf.reduce_mean(tf.reshape(batch, planes), 1), count * size[0]
    else:
        images = count
    blocks = tf.reshape(batch, [images, size[-2], block[-2], size[-1], block[-1], channels])
    means = tf.reduce_mean(blocks, axis=[2, 4])
    return means if len(size) == 2 else tf.reshape(means, [count, *size, channels])
