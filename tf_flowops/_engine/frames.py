"""Checks frames, and takes them to the device in their own type."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import with_channels
from tf_flowops._engine.devices import graph

MAX_PIXELS = 2**26  # twice an 8K frame
# Resampling and noise leave [0, 1] by a little. Frames in [0, 255] or [-1, 1] leave it by more.
_OVERSHOOT = 0.5
_ALIGNMENT = 64  # bytes


class BadFramesError(ValueError):
    """No fault of the model."""


def as_batch(frames: TensorLike, name: str) -> np.ndarray:
    """A view [N, H, W, C] of frames whose shape and type are right."""
    frames = np.asarray(frames)
    shape = frames.shape
    if frames.ndim == 2:
        frames = frames[..., None]
    if frames.ndim not in (3, 4) or frames.shape[-1] not in (1, 3, 4) or not frames.size:
        raise ValueError(
            f"{name} must have shape [H, W], [H, W, C] or [N, H, W, C], with 1, 3 or 4 channels "
            f"and no empty axis, got {shape}"
        )
    check_size(frames.shape[-3:-1], name)
    if frames.dtype.kind != "f" and frames.dtype.str[1:] not in ("u1", "u2"):
        raise TypeError(f"{name} must hold uint8, uint16, or floats in [0, 1], got {frames.dtype}")
    return frames if frames.ndim == 4 else frames[None]


def check_size(size: Sequence[int], name: str) -> None:
    height, width = size
    if height * width > MAX_PIXELS:
        raise ValueError(f"{name} is {width}x{height}, past the limit of {MAX_PIXELS} pixels")


def check_range(frames: np.ndarray, name: str) -> None:
    if frames.dtype.kind == "f":
        darkest, brightest = frames[..., :3].min(), frames[..., :3].max()
        if not (darkest >= -_OVERSHOOT and brightest <= 1 + _OVERSHOOT):
            raise BadFramesError(
                f"{name} must hold floats in [0, 1], got values from {darkest:g} to {brightest:g}"
            )


def sent_type(frames: np.ndarray) -> np.dtype:
    return np.dtype(np.float32 if frames.dtype.kind == "f" else frames.dtype.str[1:])


def copy_of(frames: np.ndarray) -> np.ndarray:
    """For frames that wait, since their reader may use its array again."""
    return np.array(frames, sent_type(frames), order="C")


def in_channels(frames: tf.Tensor, channels: int) -> tf.Tensor:
    """`with_channels`, for any thread."""
    return frames if frames.shape[-1] == channels else _with_channels(frames, channels=channels)


_with_channels = graph(with_channels)


def upload(device: str, *batches: Sequence[np.ndarray]) -> list[tf.Tensor]:
    """Joins each batch's arrays [N, H, W, C], of one size, as floats in [0, 1] on the device."""
    pieces = [[piece for frames in batch for piece in _pieces(frames)] for batch in batches]
    layouts = tuple((2 * len(batch), batch[0].shape[-1]) for batch in batches)
    size = _size_tensor(*batches[0][0].shape[1:3])
    return _as_floats(size, *itertools.chain(*pieces), layouts=layouts, device=device)


@functools.lru_cache(maxsize=8)
def _size_tensor(height: int, width: int) -> tf.Tensor:
    with tf.device("/CPU:0"):
        return tf.constant([height, width])


def _pieces(frames: np.ndarray) -> list[tf.Tensor]:
    """A copy of the first few values, and a view of the others, which start where a tensor may."""
    values = np.require(frames, sent_type(frames), ("C", "A", "W")).reshape(-1)
    spare = np.empty(2 * _ALIGNMENT, values.dtype)
    start, place = (-array.ctypes.data % _ALIGNMENT // array.itemsize for array in (values, spare))
    head = spare[place : place + min(start, values.size)]
    head[:] = values[:start]
    return [tf.experimental.dlpack.from_dlpack(p.__dlpack__()) for p in (head, values[start:])]


@graph
def _as_floats(size: tf.Tensor, *pieces: tf.Tensor, layouts: Any, device: str) -> list[tf.Tensor]:
    """`layouts` has each batch's number of pieces and of channels."""
    each = iter(pieces)
    # Several threads join them, into page-locked memory that the device reads at the bus's speed.
    with tf.device("/CPU:0"):
        joined = [tf.concat(list(itertools.islice(each, count)), 0) for count, _ in layouts]
    with tf.device(device):
        shapes = ([-1, size[0], size[1], channels] for _, channels in layouts)
        sent = map(tf.reshape, map(tf.identity, joined), shapes)
        return [x if x.dtype.is_floating else tf.cast(x, tf.float32) / x.dtype.max for x in sent]
