"""Parts of networks. All are built at once, since no weight depends on the frames' size."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.keras_internals import replaced
from tf_flowops._native import onednn

_is_blank = ContextVar("is_blank", default=False)


@contextlib.contextmanager
def blank_weights() -> Iterator[None]:
    """For a network that is about to get others. Drawing them would take a third of the time."""
    token = _is_blank.set(True)
    try:
        yield
    finally:
        _is_blank.reset(token)


class Block(keras.layers.Layer):
    """A group of layers that are already built."""

    def __init__(self, dtype: Any) -> None:
        super().__init__(dtype=dtype, autocast=False)
        self.built = True


class Chain(Block):
    """Layers that run one after another."""

    def __init__(self, *steps: keras.layers.Layer) -> None:
        super().__init__(steps[-1].dtype_policy)
        self.steps = list(steps)

    def call(self, features: tf.Tensor) -> tf.Tensor:
        for step in self.steps:
            features = step(features)
        return features


def built(layer: keras.layers.Layer, channels: int) -> keras.layers.Layer:
    """`layer`, with its weights for images of that many channels."""
    blank = {"kernel_initializer": keras.initializers.Zeros()} if _is_blank.get() else {}
    with replaced(layer, **blank):
        layer.build((None, None, None, channels))
    if isinstance(layer, keras.layers.Conv2D | keras.layers.Conv2DTranspose):
        onednn.spare(layer)
    return layer


def convolution(
    channels: int, filters: int, size: int | tuple[int, int] = 3, **options: Any
) -> keras.layers.Conv2D:
    options = {"padding": "same", "data_format": "channels_last", **options}
    return built(keras.layers.Conv2D(filters, size, **options), channels)


def join(*tensors: tf.Tensor) -> tf.Tensor:
    """Concatenates channels, in the first tensor's type."""
    return tf.concat([tf.cast(tensor, tensors[0].dtype) for tensor in tensors], axis=-1)
