"""In-between frames by softmax splatting (Niklaus and Liu, 2020)."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow, as_frames, check_same_pixels
from tf_flowops.functional import backward_warp, softsplat

__all__ = ["interpolate", "photometric_metric"]

# Too little to show where a frame's pixels land, and all there is in a hole.
_FILL_WEIGHT = 1e-3


def photometric_metric(
    image: TensorLike, other: TensorLike, flow: TensorLike, sharpness: TensorLike = 20.0
) -> tf.Tensor:
    """-sharpness · the mean absolute difference of each pixel from its match, as [N, H, W, 1].

    `flow` leads from `image` to `other`. A pixel that becomes hidden has no true match, so it
    scores low and loses to the one that hides it. `sharpness` may be a variable.
    """
    image, other = as_frames(image, "image"), as_frames(other, "other")
    difference = image - backward_warp(other, flow, border="clamp")
    return -tf.cast(sharpness, tf.float32) * tf.reduce_mean(tf.abs(difference), -1, keepdims=True)


def interpolate(
    first: TensorLike,
    second: TensorLike,
    forward: TensorLike,
    backward: TensorLike,
    time: TensorLike = 0.5,
    *,
    metrics: Sequence[TensorLike] | None = None,
) -> tf.Tensor:
    """The frame at `time`, which runs from 0 at `first` to 1 at `second`.

    Each frame is splatted along its share of its flow, and the two are blended by nearness in time
    and by how fully they cover each pixel. Holes in both are filled by backward warping. Every
    input has a gradient.

    Args:
        first, second: frames [N, H, W, C], floats in [0, 1].
        forward, backward: flow [N, H, W, 2] from `first` to `second`, and the other way.
        time: one number, or one for each pair.
        metrics: for each of the two frames, [N, H, W, 1] logits that decide between pixels that
            land together. The default is `photometric_metric`.
    """
    first, second = as_frames(first, "first"), as_frames(second, "second")
    forward, backward = as_flow(forward, "forward"), as_flow(backward, "backward")
    check_same_pixels(first=first, second=second, forward=forward, backward=backward)
    time = _as_time(time, first)
    if metrics is None:
        metrics = (
            photometric_metric(first, second, forward),
            photometric_metric(second, first, backward),
        )
    if len(metrics) != 2:
        raise ValueError(f"metrics must hold one for each of the two frames, got {len(metrics)}")

    total = total_weight = 0.0
    for frame, flow, reverse, elapsed, metric in (
        (first, forward, backward, time, metrics[0]),
        (second, backward, forward, 1 - time, metrics[1]),
    ):
        moved = softsplat(frame, elapsed * flow, metric, mode="softmax")
        landed = softsplat(tf.ones_like(frame[..., :1]), elapsed * flow, mode="sum")
        cover = tf.minimum(landed, 1.0)
        # The way back from the new frame, if the flow is smooth (Jiang et al., Super SloMo, 2018).
        way_back = elapsed * (elapsed * reverse - (1 - elapsed) * flow)
        fill = backward_warp(frame, way_back, border="clamp")
        fill_weight = _FILL_WEIGHT * (1 - cover)
        total += (1 - elapsed) * (cover * moved + fill_weight * fill)
        total_weight += (1 - elapsed) * (cover + fill_weight)
    return total / total_weight


def _as_time(time: TensorLike, frames: tf.Tensor) -> tf.Tensor:
    time = tf.cast(time, tf.float32) if tf.is_tensor(time) else tf.constant(np.float32(time))
    if time.shape.rank != 0 and not time.shape.is_compatible_with(frames.shape[:1]):
        raise ValueError(f"time must be one number or one for each pair, got shape {time.shape}")
    known = tf.get_static_value(time)
    if known is not None and not np.all((known >= 0) & (known <= 1)):
        raise ValueError(f"time must be from 0 to 1, got {known}")
    return tf.reshape(time, [-1, 1, 1, 1])
