"""The options and tensors of sampling, checked once for the op, its layers and its reference."""

from typing import NamedTuple

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, choice, floats

INTERPOLATIONS = ("bilinear", "nearest", "bicubic")
BORDERS = ("zero", "clamp", "reflect", "wrap")


class Sampling(NamedTuple):
    """The op's attributes. `compat` also uses "symmetric" and "sharp_bicubic", as PyTorch does."""

    relative: bool
    border: str
    interpolation: str


def sampling(relative: bool, border: str, interpolation: str) -> Sampling:
    return Sampling(
        relative,
        choice("border", border, BORDERS),
        choice("interpolation", interpolation, INTERPOLATIONS),
    )


def image_or_labels(image: TensorLike, interpolation: str) -> tf.Tensor:
    """A tensor of floats, or for nearest sampling one of integers or bools too."""
    tensor = tf.convert_to_tensor(image)
    if not (tensor.dtype.is_integer or tensor.dtype.is_bool):
        return floats("image", tensor)
    if interpolation != "nearest":
        raise TypeError(
            f"image must hold floats, got {tensor.dtype.name}: cast it, and scale an 8-bit image "
            "by 1/255. A label map needs interpolation='nearest'"
        )
    return tensor
