"""In-between frames by softmax splatting (Niklaus and Liu, 2020)."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow, as_frames, check_same_pixels
from tf_flowops.functional import backward_warp, softsplat
from tf_flowops.geometry import occluded_by_consistency, resize_image

__all__ = ["interpolate", "is_scene_cut", "photometric_metric"]

# Too little to show where a frame's pixels land, and all there is in a hole.
_FILL_WEIGHT = 1e-3
# Cuts are judged on thumbnails, where noise and fine detail have averaged out.
_THUMBNAIL = (64, 64)
_FAINT_EDGE = 0.01
_PLAIN = 0.01  # the mean square of the capped edges
_LEAST_AGREEMENT = 0.25
_LEAST_CHANGE = 0.03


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

    Each frame's flow is splatted to `time`, which tells each new pixel where to read that frame,
    bicubically. The two are blended by nearness in time and by how fully they cover the pixel.
    Holes in both are filled by backward warping. Every input has a gradient.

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
        # Splatting the colours themselves would blur them.
        arrived = softsplat(elapsed * flow, elapsed * flow, metric, mode="softmax")
        moved = _sharply_warped(frame, -arrived)
        landed = softsplat(tf.ones_like(frame[..., :1]), elapsed * flow, mode="sum")
        cover = tf.minimum(landed, 1.0)
        # The way back from the new frame, if the flow is smooth (Jiang et al., Super SloMo, 2018).
        way_back = elapsed * (elapsed * reverse - (1 - elapsed) * flow)
        fill = backward_warp(frame, way_back, border="clamp")
        fill_weight = _FILL_WEIGHT * (1 - cover)
        total += (1 - elapsed) * (cover * moved + fill_weight * fill)
        total_weight += (1 - elapsed) * (cover + fill_weight)
    return total / total_weight


def is_scene_cut(
    first: TensorLike, second: TensorLike, forward: TensorLike, backward: TensorLike
) -> tf.Tensor:
    """True, as [N], for each pair of frames that shows two different scenes.

    Such frames differ clearly, and the flow fails to lay the edges of one on those of the other.
    Fades and flashes keep their edges, and are no cuts. The arguments are those of `interpolate`.
    """
    first, second = as_frames(first, "first"), as_frames(second, "second")
    forward, backward = as_flow(forward, "forward"), as_flow(backward, "backward")
    check_same_pixels(first=first, second=second, forward=forward, backward=backward)
    # A model matches something even across a cut, but not the same thing both ways.
    returns = ~occluded_by_consistency(forward, backward, relative=0.1, absolute=4.0)
    matched = backward_warp(second, forward, border="clamp")
    first, second, matched, returns = (
        resize_image(image, _THUMBNAIL)
        for image in (first, second, matched, tf.cast(returns, tf.float32)[..., None])
    )
    own, found, axes = _edges(first), _edges(matched), [1, 2, 3]
    agreeing = tf.reduce_mean(returns[:, 1:, 1:] * own * found, axes)
    strengths = [tf.reduce_mean(edges**2, axes) for edges in (own, found, _edges(second))]
    possible = tf.sqrt(strengths[0] * strengths[1])
    has_edges = tf.maximum(strengths[0], strengths[2]) > _PLAIN
    change = tf.nn.avg_pool2d(first - second, 2, 2, "VALID")  # small frames' noise is still there
    differ = tf.reduce_mean(tf.abs(change), axes) > _LEAST_CHANGE
    return differ & has_edges & (agreeing <= _LEAST_AGREEMENT * possible)


def _edges(image: tf.Tensor) -> tf.Tensor:
    """The grey gradient, capped so that black bars and captions count only for their area."""
    grey = tf.reduce_mean(image, -1, keepdims=True)
    steps = grey[:, 1:, 1:] - tf.concat([grey[:, 1:, :-1], grey[:, :-1, 1:]], -1)
    return steps * tf.math.rsqrt(tf.reduce_sum(steps**2, -1, keepdims=True) + _FAINT_EDGE**2)


def _sharply_warped(frame: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    """Bicubic, but never beyond the frame's darkest and brightest values."""
    warped = backward_warp(frame, flow, border="clamp", interpolation="bicubic")
    least, most = (f(frame, [1, 2, 3], keepdims=True) for f in (tf.reduce_min, tf.reduce_max))
    return tf.minimum(tf.maximum(warped, least), most)


def _as_time(time: TensorLike, frames: tf.Tensor) -> tf.Tensor:
    time = tf.cast(time, tf.float32) if tf.is_tensor(time) else tf.constant(np.float32(time))
    if time.shape.rank != 0 and not time.shape.is_compatible_with(frames.shape[:1]):
        raise ValueError(f"time must be one number or one for each pair, got shape {time.shape}")
    known = tf.get_static_value(time)
    if known is not None and not np.all((known >= 0) & (known <= 1)):
        raise ValueError(f"time must be from 0 to 1, got {known}")
    return tf.reshape(time, [-1, 1, 1, 1])
