"""Checks frames, and takes them to the device in their own type."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops.models._estimator.device import current_device, graph

MAX_PIXELS = 2**26  # twice an 8K frame
# Resampling and noise leave [0, 1] by a little. Frames in [0, 255] or [-1, 1] leave it by more.
_OVERSHOOT = 0.5
_ALIGNMENT = 64  # TensorFlow copies an array that starts anywhere else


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


def sent_type(frames: np.ndarray) -> np.dtype:
    return np.dtype(np.float32 if frames.dtype.kind == "f" else frames.dtype.str[1:])


def empty_batch(like: np.ndarray, count: int) -> np.ndarray:
    """Room for `count` frames, which `upload` can read where they lie."""
    shape, dtype = (count, *like.shape[1:]), sent_type(like)
    size = math.prod(shape) * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def copy_of(frames: np.ndarray) -> np.ndarray:
    batch = empty_batch(frames, len(frames))
    batch[...] = frames
    return batch


def upload(batches: dict[str, np.ndarray]) -> list[tf.Tensor]:
    """Named batches from `empty_batch` as floats in [0, 1] on the device, with all channels."""
    for name, batch in batches.items():
        if batch.dtype.kind == "f":  # checked here, since asking the device would wait for it
            _check_range(batch[..., :3], name)
    views = (tf.experimental.dlpack.from_dlpack(batch.__dlpack__()) for batch in batches.values())
    return _as_floats(*views, device=current_device())


def _check_range(colours: np.ndarray, name: str) -> None:
    darkest, brightest = colours.min(), colours.max()
    if not (darkest >= -_OVERSHOOT and brightest <= 1 + _OVERSHOOT):
        raise ValueError(
            f"{name} must hold floats in [0, 1], got values from {darkest:g} to {brightest:g}"
        )


@graph
def _as_floats(*batches: tf.Tensor, device: str) -> list[tf.Tensor]:
    with tf.device(device):
        sent = map(tf.identity, batches)
        return [x if x.dtype.is_floating else tf.cast(x, tf.float32) / x.dtype.max for x in sent]


def with_channels(frames: tf.Tensor, channels: int) -> tf.Tensor:
    """Grey, RGB or RGBA floats as RGB or RGBA, or as they are."""
    if frames.shape[-1] == channels:
        return frames
    colours = tf.concat([frames] * 3, -1) if frames.shape[-1] == 1 else frames[..., :3]
    return colours if channels == 3 else tf.concat([colours, tf.ones_like(frames[..., :1])], -1)


def as_type(frames: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
    """Floats in [0, 1] as uint8 or uint16, or as they are."""
    if dtype.is_floating:
        return frames
    return tf.cast(tf.clip_by_value(frames, 0.0, 1.0) * dtype.max + 0.5, dtype)
