"""Flow for pairs of frames that have nothing to do with each other."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._contract import Adapter
from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.background import ahead
from tf_flowops._core.fields import size_of
from tf_flowops._engine.devices import Device, current_device, to_arrays
from tf_flowops._engine.frames import as_batch, check_range, copy_of, upload
from tf_flowops._engine.network import Network, Runner, with_finite


def flow_of_pair(
    network: Network, first: TensorLike, second: TensorLike, arrays: dict[str, tf.Tensor]
) -> list[np.ndarray]:
    """The flow [N, H, W, 2], and its uncertainty if asked for. `arrays` are further options."""
    frames, device = _as_pair(first, second), current_device()
    if device.capability is None:
        return _fetched(network, device, _sent(device, _in_range(frames)), arrays)
    return _fetched(network, device, _sent(device, frames), arrays, 0, lambda: _in_range(frames))


def flows_of_pairs(
    network: Network, pairs: Iterable[Sequence[TensorLike]], total: int
) -> Iterator[list[np.ndarray]]:
    """The same for each pair, while the next ones are read and sent."""
    device, done = current_device(), itertools.count()
    sizes: set[tf.TensorShape] = set()

    def compute(sent: list[tf.Tensor]) -> list[np.ndarray]:
        if len(sizes) < 2:  # the job's length says nothing of how often a later size will come
            sizes.add(sent[0].shape)
        left = max(total - next(done), 0) * (len(sizes) == 1)
        with tf.device(device.name):
            return _fetched(network, device, sent, {}, left)

    copies = (list(map(copy_of, _as_pair(*pair))) for pair in pairs)
    sent = ahead(lambda frames: _sent(device, _in_range(frames)), copies, 1, 1)
    return ahead(compute, sent, 1, 2)


def _as_pair(first: TensorLike, second: TensorLike) -> list[np.ndarray]:
    frames = [as_batch(first, "first"), as_batch(second, "second")]
    if frames[0].shape[:3] != frames[1].shape[:3]:
        raise ValueError(f"the frames differ in size: {np.shape(first)} and {np.shape(second)}")
    return frames


def _in_range(frames: list[np.ndarray]) -> list[np.ndarray]:
    check_range(frames[0], "first")
    check_range(frames[1], "second")
    return frames


def _sent(device: Device, frames: list[np.ndarray]) -> list[tf.Tensor]:
    with tf.device(device.name):
        return upload(device.name, frames[:1], frames[1:])


def _fetched(
    network: Network,
    device: Device,
    sent: list[tf.Tensor],
    arrays: dict[str, tf.Tensor],
    left: int = 0,
    meanwhile: Callable[[], object] = int,  # while a GPU computes
) -> list[np.ndarray]:
    size = size_of(sent[0])
    job = network.job(device, size, left)

    def compute(seen: list[tf.Tensor], run: Runner) -> tuple[list[np.ndarray], np.ndarray]:
        finite, *fields = run(_flow, job, *seen, *arrays.values(), names=tuple(arrays))
        meanwhile()
        is_finite, *results = to_arrays(finite, *network.restored(fields, len(seen[0]), size))
        return results, is_finite

    with network.memory_explained(size):
        return network.attempt(device, functools.partial(compute, [*map(network.seen, sent)]))


def _flow(
    model: Adapter, first: tf.Tensor, second: tf.Tensor, *arrays: Any, names: Sequence[str]
) -> list[tf.Tensor]:
    return with_finite(model([first, second], **dict(zip(names, arrays, strict=True))))
