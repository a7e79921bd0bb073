"""Flow for frames that are held as arrays."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike

MAX_PIXELS = 2**26  # twice an 8K frame
# Resampling and noise leave [0, 1] by a little. Frames in [0, 255] or [-1, 1] leave it by more.
_OVERSHOOT = 0.5


def estimate(
    model: Callable[..., tf.Tensor], first: TensorLike, second: TensorLike, **options: Any
) -> np.ndarray:
    """The flow from `first` to `second`, as a float32 array [H, W, 2] or [N, H, W, 2].

    Args:
        model: a flow model, or a `tf.function` around one.
        first, second: frames [H, W], [H, W, C] or [N, H, W, C] that are grey, RGB or RGBA. They
            hold uint8, uint16, or floats in [0, 1].
        options: further arguments of the model, such as RAFT's `iterations` and `initial_flow`.
    """
    first, second = np.asarray(first), np.asarray(second)
    frames = [_as_batch(first, "first"), _as_batch(second, "second")]
    if frames[0].shape != frames[1].shape:
        raise ValueError(f"the frames differ in size: {first.shape} and {second.shape}")
    if np.ndim(options.get("initial_flow", 0)) == 3:
        options["initial_flow"] = options["initial_flow"][None]
    flow = np.asarray(model(frames, **options), np.float32)
    return flow if first.ndim == 4 else flow[0]


def _as_batch(frames: np.ndarray, name: str) -> tf.Tensor:
    shape = frames.shape
    if frames.ndim == 2:
        frames = frames[..., None]
    if frames.ndim not in (3, 4) or frames.shape[-1] not in (1, 3, 4) or not frames.size:
        raise ValueError(
            f"{name} must have shape [H, W], [H, W, C] or [N, H, W, C], with 1, 3 or 4 channels "
            f"and no empty axis, got {shape}"
        )
    height, width = frames.shape[-3:-1]
    if height * width > MAX_PIXELS:
        raise ValueError(f"{name} is {width}x{height}, past the limit of {MAX_PIXELS} pixels")
    frames = frames.reshape(-1, *frames.shape[-3:])[..., :3]
    if frames.dtype in (np.uint8, np.uint16):
        frames = np.divide(frames, np.iinfo(frames.dtype).max, dtype=np.float32)
    elif frames.dtype.kind in "biu":
        raise TypeError(f"{name} must hold uint8, uint16, or floats in [0, 1], got {frames.dtype}")
    frames = frames.astype(np.float32, copy=False)
    darkest, brightest = frames.min(), frames.max()
    if not (darkest >= -_OVERSHOOT and brightest <= 1 + _OVERSHOOT):
        raise ValueError(
            f"{name} must hold floats in [0, 1], got values from {darkest:g} to {brightest:g}"
        )
    return tf.constant(np.broadcast_to(frames, (*frames.shape[:-1], 3)))
