"""Absolute positions, which half precision holds to the pixel only on a small map."""

from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, positions

_WHOLE_NUMBERS = {tf.bfloat16: 2**8, tf.float16: 2**11}  # each type holds all of them up to here
_SPATIAL_AXES = slice(1, -1)


def coordinates(
    name: str,
    value: TensorLike,
    maps: TensorLike,
    dtype: tf.DType = tf.float32,
    *,
    scale: float = 1.0,
    axes: slice = _SPATIAL_AXES,
) -> tf.Tensor:
    """`positions` on those `axes` of `maps`, in units of which each is `scale` pixels."""
    tensor = tf.convert_to_tensor(value)
    if tensor.dtype not in _WHOLE_NUMBERS:
        return positions(name, tensor, dtype)
    kind, limit = tensor.dtype.name, int(_WHOLE_NUMBERS[tensor.dtype] * scale)
    message = (
        f"{name} in {kind} cannot address a map with a side of more than {limit} pixels. Compute "
        f"{name} in float32, since a later cast does not undo the rounding. Under mixed precision, "
        "give dtype='float32' to the layer that computes them, and autocast=False to any that "
        "receives them"
    )
    known = tf.convert_to_tensor(maps).shape[axes]
    if known.rank is not None and any(side is not None and side > limit for side in known):
        raise TypeError(f"{message}. The map's size is {known}")
    if known.is_fully_defined():
        return positions(name, tensor, dtype)
    with tf.control_dependencies(_checks(tf.shape(maps)[axes], limit, message, name, kind)):
        return tf.identity(positions(name, tensor, dtype))


def _checks(sides: tf.Tensor, limit: int, message: str, name: str, kind: str) -> list[Any]:
    fits = tf.reduce_all(sides <= min(limit, tf.int32.max))
    check = tf.debugging.Assert(fits, [message, sides])
    # XLA drops assertions, but it knows the sizes as it compiles, and names a node that fails.
    label = f"{name}_in_{kind}_cannot_address_a_map_this_large.Compute_them_in_float32"
    with tf.control_dependencies([check]):
        return [tf.reshape(tf.zeros([1]), [tf.cast(fits, tf.int32)], name=label)]
