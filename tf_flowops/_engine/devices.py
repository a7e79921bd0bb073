"""Where work runs, small graphs that serve every frame size, and the way back to the host."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops._engine.functions import trace


class Device(NamedTuple):
    name: str
    capability: tuple[int, int] | None  # of a GPU


def current_device() -> Device:
    """Where this thread's ops run. Other threads do not inherit a `tf.device`."""
    name = tf.identity(0.0).device
    return Device(name, _capability(name))


@functools.cache
def _capability(name: str) -> tuple[int, int] | None:
    if "GPU" not in name:
        return None
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    return min(gpu.get("compute_capability", (0, 0)) for gpu in details)


def of_any_size(tensor: tf.Tensor) -> tuple[tuple[int | None, ...], tf.DType]:
    """Keeps only the type, the rank and a batch of images' channels."""
    shape = tensor.shape
    return (None, None, None, shape[3]) if len(shape) == 4 else (None,) * len(shape), tensor.dtype


def graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Traces a function of tensors once for all sizes. Its keyword arguments are constants.

    Other threads need it for any op that takes a shape, an axis or an index. When two threads run
    one such op eagerly on a GPU, TensorFlow can give each the other's arguments.
    """

    @functools.cache
    def traced(*specs: Any, **constants: Hashable) -> Any:
        bound = functools.partial(function, **constants)
        return trace(lambda *tensors: bound(*tensors), [tf.TensorSpec(*spec) for spec in specs])

    @functools.wraps(function)
    def call(*tensors: tf.Tensor, **constants: Hashable) -> Any:
        return traced(*map(of_any_size, tensors), **constants).run(tensors)

    return call


def to_arrays(*tensors: tf.Tensor | None) -> list[Any]:
    """Copies them in one go, since each wait for the device costs time. None stays None."""
    away = [each for each in tensors if each is not None and "CPU" not in each.backing_device]
    copies = dict(zip(map(id, away), _to_host(*away) if away else (), strict=True))
    on_host = (copies.get(id(each), each) for each in tensors)
    # Page-locked memory is scarce, so the caller gets other memory to keep.
    return [None if each is None else np.array(memoryview(each)) for each in on_host]


@graph
def _to_host(*tensors: tf.Tensor) -> list[tf.Tensor]:
    # A graph copies into page-locked memory. `numpy()` would stop the device.
    with tf.device("/CPU:0"):
        return [tf.identity(tensor) for tensor in tensors]
