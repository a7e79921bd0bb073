"""Small graphs that serve every frame size, and the way back from the device."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf


def current_device() -> str:
    """Where this thread's ops run. Other threads do not inherit a `tf.device`."""
    return tf.identity(0.0).device


@contextlib.contextmanager
def untimed_convolutions() -> Iterator[None]:
    """A graph that first runs inside takes cuDNN's first choices. Timing them all takes seconds."""
    name = "TF_CUDNN_USE_AUTOTUNE"
    if name in os.environ or not tf.config.get_visible_devices("GPU"):
        yield
        return
    os.environ[name] = "0"
    try:
        yield
    finally:
        os.environ.pop(name, None)


def of_any_size(tensor: tf.Tensor) -> tf.TensorSpec:
    """Keeps only the type, the rank and a batch of images' channels."""
    rank = tensor.shape.rank
    shape = [None, None, None, tensor.shape[-1]] if rank == 4 else [None] * rank
    return tf.TensorSpec(shape, tensor.dtype)


def graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Traces a function of tensors once for all sizes. Its keyword arguments are constants."""

    @functools.cache
    def traced(*specs: tf.TensorSpec, **constants: Any) -> Callable[..., Any]:
        bound = tf.function(lambda *tensors: function(*tensors, **constants), autograph=False)
        return bound.get_concrete_function(*specs)

    @functools.wraps(function)
    def call(*tensors: tf.Tensor, **constants: Any) -> Any:
        return traced(*map(of_any_size, tensors), **constants)(*tensors)

    return call


def on_host(tensor: tf.Tensor) -> np.ndarray:
    """A read-only view of page-locked memory, which is scarce: copy what is to be kept."""
    return np.asarray(memoryview(to_host(tensor)))


def to_host(tensors: Any) -> Any:
    """Copies a structure's tensors in one go, since each wait for the device costs time."""
    items = tf.nest.flatten(tensors)
    away = [item for item in items if item is not None and "CPU" not in item.backing_device]
    copies = dict(zip(map(id, away), _to_host(*away) if away else (), strict=True))
    return tf.nest.pack_sequence_as(tensors, [copies.get(id(item), item) for item in items])


@graph
def _to_host(*tensors: tf.Tensor) -> list[tf.Tensor]:
    # A graph copies into page-locked memory. `numpy()` would stop the device, and copy twice.
    with tf.device("/CPU:0"):
        return [tf.identity(tensor) for tensor in tensors]
