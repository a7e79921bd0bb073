"""Sampling as one gather for each tap."""

import functools
import itertools
import operator
from typing import Any, NamedTuple

import tensorflow as tf

from tf_flowops._core.arguments import MAX_SIDE, TensorLike, positions, sizes, wide_type
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.sampling import Sampling, image_or_labels, sampling
from tf_flowops.reference._precision import widen

_FAR = 4.0 * MAX_SIDE
_CUBIC_SLOPES = {"bicubic": -0.5, "sharp_bicubic": -0.75}


def backward_warp(
    image: TensorLike, flow: TensorLike, *, border: str = "zero", interpolation: str = "bilinear"
) -> tf.Tensor:
    """`tf_flowops.backward_warp` in plain TensorFlow."""
    return resample(image, flow, sampling(True, border, interpolation))


def sample(
    image: TensorLike, coords: TensorLike, *, border: str = "zero", interpolation: str = "bilinear"
) -> tf.Tensor:
    """`tf_flowops.sample` in plain TensorFlow."""
    return resample(image, coords, sampling(False, border, interpolation))


def locate(origin: TensorLike, offset: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The integer and fraction of origin + offset. What is not finite lands far outside."""
    far_before = tf.constant(-_FAR, offset.dtype)
    offset = tf.clip_by_value(tf.where(tf.math.is_nan(offset), far_before, offset), -_FAR, _FAR)
    whole = tf.floor(offset)
    return origin + tf.cast(whole, tf.int32), offset - whole


class _Tap(NamedTuple):
    index: tf.Tensor  # always inside the image
    weight: tf.Tensor  # 0 if it does not count


def resample(image: TensorLike, where: TensorLike, how: Sampling) -> tf.Tensor:
    image = image_or_labels(image, how.interpolation)
    values = widen(image) if image.dtype.is_floating else image
    dtype = wide_type(image)
    if how.relative:
        where = positions("flow", where, dtype)
    else:
        where = coordinates("coords", where, image, dtype)
    rank = image.shape.rank or (5 if where.shape[-1] == 3 else 4)
    if rank == 5 and how.interpolation in _CUBIC_SLOPES:
        raise ValueError("interpolation must be bilinear or nearest for a volume, got bicubic")
    batch, *sides, channels = sizes(image, 5 if rank == 5 else 4)
    pixels = tf.reshape(values, [functools.reduce(operator.mul, sides, batch), channels])

    offsets = tf.unstack(where, len(sides), axis=-1)[::-1]
    per_image = tf.concat([[batch], tf.ones([tf.rank(where) - 2], tf.int32)], 0)
    image_index = tf.reshape(tf.range(batch), per_image)
    axes = []
    for axis, (side, offset) in enumerate(zip(sides, offsets, strict=True)):
        along = [side] + [1] * (len(sides) - 1 - axis)
        origin = tf.reshape(tf.range(side), along) if how.relative else 0
        axes.append(_taps(origin, offset, side, how))

    terms = []
    for taps in itertools.product(*axes):
        index = image_index
        for side, tap in zip(sides, taps, strict=True):
            index = index * side + tap.index
        weight = functools.reduce(operator.mul, (tap.weight for tap in taps))[..., None]
        read = tf.gather(pixels, index)
        if not image.dtype.is_floating:
            return tf.where(weight > 0, read, tf.zeros([], image.dtype))
        terms.append(weight * read)
    return tf.cast(tf.add_n(terms), image.dtype)


def _taps(origin: TensorLike, offset: tf.Tensor, size: Any, how: Sampling) -> list[_Tap]:
    """The taps along one axis."""
    cell, fraction = locate(origin, offset)
    if how.interpolation == "nearest":
        # The product gives the position a gradient of 0, in place of None.
        places = [(cell + tf.cast(fraction >= 0.5, tf.int32), 1 + 0 * fraction)]
    elif how.interpolation == "bilinear":
        places = [(cell, 1 - fraction), (cell + 1, fraction)]
    else:
        a, t, s = _CUBIC_SLOPES[how.interpolation], fraction, 1 - fraction
        inner = [((a + 2) * d - (a + 3)) * d * d + 1 for d in (t, s)]
        weights = [a * t * s * s, *inner, a * s * t * t]
        places = [(cell + step, weight) for step, weight in enumerate(weights, -1)]

    taps = []
    for place, weight in places:
        index = _fold(place, size, how.border)
        if how.border == "zero":
            counts = tf.equal(index, place)
        else:
            counts = ~tf.math.is_nan(offset) if how.border == "clamp" else tf.abs(offset) < _FAR
        taps.append(_Tap(index, weight * tf.cast(counts, weight.dtype)))
    return taps


def _fold(place: tf.Tensor, size: Any, border: str) -> tf.Tensor:
    """The pixel that a place shows."""
    if border == "wrap":
        return place % size
    if border == "reflect":
        place %= tf.maximum(2 * size - 2, 1)
        return tf.minimum(place, 2 * size - 2 - place)
    if border == "symmetric":
        place %= 2 * size
        return tf.minimum(place, 2 * size - 1 - place)
    return tf.clip_by_value(place, 0, size - 1)
