"""Checks and conversions of arguments, shared by the ops and their reference twins."""

import numbers
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

TensorLike = Any
Spatial = int | Sequence[int]
Pair = tuple[int, int]

MAX_SIDE = 2**24


def integer(name: str, value: object, minimum: int = 1, maximum: int = MAX_SIDE) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be an integer, got {value!r}")
    if not minimum <= int(value) <= maximum:
        raise ValueError(f"{name} must be between {minimum} and {maximum}, got {value}")
    return int(value)


def pair(name: str, value: Spatial, minimum: int = 1, maximum: int = MAX_SIDE) -> Pair:
    """(vertical, horizontal), from that or from one integer for both."""
    is_list = isinstance(value, Sequence) or (hasattr(value, "ndim") and value.ndim)
    values: Any = value if is_list else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be an int or a (vertical, horizontal) pair, got {value!r}")
    return integer(name, values[0], minimum, maximum), integer(name, values[1], minimum, maximum)


def choice(name: str, value: object, choices: Sequence[str]) -> str:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")
    return str(value)


def floats(name: str, value: TensorLike) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value)
    if not tensor.dtype.is_floating:
        raise TypeError(
            f"{name} must hold floats, got {tensor.dtype.name}: cast it, and scale an 8-bit "
            "image by 1/255"
        )
    return tensor


def wide_type(features: tf.Tensor) -> tf.DType:
    """The type of the positions and weights that go with `features`, and of their sums."""
    return tf.float64 if features.dtype == tf.float64 else tf.float32


def narrowed(tensor: tf.Tensor) -> tf.Tensor:
    """float64 as float32, and any other type as it is."""
    return tf.cast(tensor, tf.float32) if tensor.dtype == tf.float64 else tensor


def feature_maps(first: TensorLike, second: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    """Two maps of one type. NumPy's float64 yields to the other map's float32."""
    first, second = floats("first", first), floats("second", second)
    if first.dtype != second.dtype:
        first, second = narrowed(first), narrowed(second)
    same_type(first=first, second=second)
    return first, second


def positions(name: str, value: TensorLike, dtype: tf.DType = tf.float32) -> tf.Tensor:
    """Flow, coordinates or boxes, which half precision would round by whole pixels."""
    tensor = tf.convert_to_tensor(value)
    if not (tensor.dtype.is_floating or tensor.dtype.is_integer):
        raise TypeError(f"{name} must hold real numbers, got {tensor.dtype.name}")
    return tf.cast(tensor, dtype)


def same_type(**tensors: tf.Tensor) -> None:
    (first_name, first), *others = tensors.items()
    for name, tensor in others:
        if tensor.dtype != first.dtype:
            raise TypeError(
                f"{name} must have the type of {first_name}, {first.dtype.name}, "
                f"got {tensor.dtype.name}"
            )


def sizes(tensor: tf.Tensor, rank: int) -> list[Any]:
    """Each axis's size: an int where it is known, and otherwise a tensor."""
    known = tensor.shape.with_rank(rank)
    return [tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(known)]
