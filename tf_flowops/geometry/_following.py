"""Following a flow to where it lands: chains of flows, and the masks that result."""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, integer
from tf_flowops._core.fields import (
    as_flow,
    as_xy,
    axes_of,
    batched,
    check_same_pixels,
    pixel_grid,
    sides_of,
)
from tf_flowops.functional import backward_warp, softsplat


def compose(first: TensorLike, second: TensorLike) -> tf.Tensor:
    """The flow from frame A to C, given `first` from A to B and `second` from B to C.

    Where `first` leaves the frame, which `in_frame` tells, `second` is read at the nearest edge.
    """
    first, second = as_flow(first, "first", volumes=True), as_flow(second, "second", volumes=True)
    check_same_pixels(first=first, second=second)
    return first + batched(
        lambda *flows: backward_warp(*flows, border="clamp"), second, first, axes=axes_of(first)
    )


def integrate(velocity: TensorLike, steps: int = 7) -> tf.Tensor:
    """Where a velocity field that never changes takes each pixel in one unit of time.

    This is scaling and squaring (Arsigny et al., 2006): velocity / 2^steps is composed with itself
    `steps` times. A smooth velocity gives a flow without folds, and `-velocity` gives its inverse.
    """
    flow = as_flow(velocity, "velocity", volumes=True) / 2.0 ** integer("steps", steps, 0, 30)
    for _ in range(steps):
        flow = compose(flow, flow)
    return flow


def in_frame(flow: TensorLike) -> tf.Tensor:
    """True where the target lies within the frame: 0 <= X <= W - 1, and so for the other axes."""
    flow = as_flow(flow, volumes=True)
    size = sides_of(flow, axes_of(flow))
    target = pixel_grid(*size) + flow
    last = as_xy([extent - 1 for extent in size])
    return tf.reduce_all((target >= 0) & (target <= last), axis=-1)


def occluded_by_consistency(
    forward: TensorLike,
    backward: TensorLike,
    *,
    relative: float = 0.01,
    absolute: float = 0.5,
    warp_threshold: bool = True,
) -> tf.Tensor:
    """True at the first frame's pixels that the backward flow does not bring home.

    With f the forward flow and b the backward flow at its target, that is
    |f + b|² > relative · (|f|² + |b|²) + absolute (Sundaram, Brox and Keutzer, 2010), or a NaN.
    `warp_threshold=False` takes the right side's b from the pixel itself, as UnFlow's `occlusion`
    function does.
    """
    forward = as_flow(forward, "forward", volumes=True)
    backward = as_flow(backward, "backward", volumes=True)
    check_same_pixels(forward=forward, backward=backward)
    round_trip = compose(forward, backward)
    if warp_threshold:
        backward = round_trip - forward
    lengths = tf.reduce_sum(tf.square(forward) + tf.square(backward), axis=-1)
    return ~(tf.reduce_sum(tf.square(round_trip), axis=-1) <= relative * lengths + absolute)


def occluded_by_splatting(backward: TensorLike, *, threshold: float = 0.5) -> tf.Tensor:
    """True at the first frame's pixels on which less than `threshold` of a pixel lands.

    `backward` is the flow from the second frame to the first.
    """
    backward = as_flow(backward, "backward")
    ones = tf.ones_like(backward[..., :1])
    landed = batched(lambda *inputs: softsplat(*inputs, mode="sum"), ones, backward)
    return landed[..., 0] < threshold
