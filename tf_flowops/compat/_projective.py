"""Projective transforms with the rounding and borders of TensorFlow's op, which Addons calls."""

import math
from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, choice, positions
from tf_flowops._core.fields import as_size, as_xy, pixel_grid, size_of
from tf_flowops.functional import sample


class Images:
    """[H, W], [H, W, C] or [N, H, W, C], as a batch."""

    def __init__(self, name: str, images: TensorLike) -> None:
        images = tf.convert_to_tensor(images)
        rank = images.shape.rank
        if rank not in (2, 3, 4, None):
            raise ValueError(
                f"{name} must have shape [H, W], [H, W, C] or [N, H, W, C], got {images.shape}"
            )
        if rank is None:
            self._before, self._after = (tf.cast(tf.rank(images) < r, tf.int32) for r in (4, 3))
        else:
            self._before, self._after = int(rank < 4), int(rank < 3)
        before, after = (tf.ones([count], tf.int32) for count in (self._before, self._after))
        shape = tf.concat([before, tf.shape(images), after], 0)
        self.batch = tf.ensure_shape(tf.reshape(images, shape), [None] * 4)

    def restored(self, batch: tf.Tensor) -> tf.Tensor:
        """Without the axes that the images lacked."""
        return tf.reshape(batch, tf.shape(batch)[self._before : 4 - self._after])


def rows_for(name: str, value: TensorLike, shape: list[int], images: Images) -> tf.Tensor:
    """Numbers of that shape, for all images alike or for each, as float32 [1 or N, *shape]."""
    tensor, count = positions(name, value), images.batch.shape[0]
    if not any(map(tensor.shape.is_compatible_with, (shape, [1, *shape], [count, *shape]))):
        raise ValueError(
            f"{name} must have shape {shape}, or that for each of the {count or 'N'} images, "
            f"got {tensor.shape}"
        )
    return tf.reshape(tensor, [-1, *shape])


def project(
    images: Images,
    numbers: list[Any],
    interpolation: str,
    fill_mode: str,
    fill_value: TensorLike,
    output_shape: TensorLike | None = None,
) -> tf.Tensor:
    """`numbers` are the first eight of a matrix from the output to the images, each one or [N]."""
    interpolation = choice("interpolation", str(interpolation).lower(), ("nearest", "bilinear"))
    modes = "constant", "reflect", "wrap", "nearest"
    fill_mode = choice("fill_mode", str(fill_mode).lower(), modes)
    batch = images.batch
    size = size_of(batch) if output_shape is None else _output_size(output_shape)

    # In this order and in float32, since rounding decides which of two equally near pixels is read.
    a, b, c, d, e, f, g, h = (tf.reshape(tf.cast(n, tf.float32), [-1, 1, 1]) for n in numbers)
    x, y = tf.unstack(pixel_grid(*size), axis=-1)
    depth = (g * x + h * y + 1)[..., None]
    coords = tf.stack([a * x + b * y + c, d * x + e * y + f], -1)
    sides = as_xy(size_of(batch))
    coords = _brought_inside(tf.math.divide_no_nan(coords, depth), sides, fill_mode)
    if interpolation == "nearest":
        coords = tf.sign(coords) * tf.floor(tf.abs(coords) + 0.5)
    coords = tf.where(tf.equal(depth, 0), math.nan, coords)
    coords = tf.broadcast_to(coords, [tf.shape(batch)[0], *size, 2])

    blends_integers = interpolation == "bilinear" and not batch.dtype.is_floating
    values = tf.cast(batch, tf.float32) if blends_integers else batch
    result = sample(values, coords, interpolation=interpolation)
    if tf.get_static_value(fill_value) != 0:
        missing = 1 - sample(tf.ones_like(values[..., :1]), coords, interpolation=interpolation)
        is_inside = tf.reduce_all((coords >= 0) & (coords <= sides - 1), -1, keepdims=True)
        result = tf.where(is_inside, result, result + tf.cast(fill_value, values.dtype) * missing)
    if blends_integers:  # the fraction is dropped, but 255 must not become 254 by rounding
        result = tf.cast(result + 1e-4 * tf.sign(result), batch.dtype)
    return images.restored(result)


def _output_size(output_shape: TensorLike) -> tuple[Any, ...]:
    size = tf.convert_to_tensor(output_shape, dtype_hint=tf.int32)
    if not size.shape.is_compatible_with([2]):
        raise ValueError(f"output_shape must be (height, width), got {output_shape}")
    known = tf.get_static_value(size)
    return as_size(tf.ensure_shape(tf.cast(size, tf.int32), [2]) if known is None else known)


def _brought_inside(coords: tf.Tensor, sides: tf.Tensor, fill_mode: str) -> tf.Tensor:
    if fill_mode == "constant":
        return coords
    if fill_mode == "reflect":
        within = coords % (2 * sides)
        outside = tf.where(within < sides, within, 2 * sides - 1 - within)
    elif fill_mode == "wrap":  # TensorFlow counts the turns by the side less one
        turns = tf.floor(tf.abs(coords) / tf.maximum(sides - 1, 1))
        outside = coords + sides * tf.where(coords < 0, turns + 1, -turns)
    else:
        outside = coords
    inside = (coords >= 0) & (coords <= sides - 1)
    return tf.where(inside, coords, tf.minimum(tf.maximum(outside, 0), sides - 1))
