"""Resizing and chaining flow, and the masks that follow from it.

Flow is [N, H, W, 2] or [H, W, 2]. Masks are bool, without the channel axis, and pass no gradient.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import (
    Extent,
    as_flow,
    as_frames,
    as_xy,
    check_same_pixels,
    known_flow,
    pixel_grid,
    size_of,
)
from tf_flowops.functional import backward_warp, sample, softsplat

__all__ = [
    "compose",
    "in_frame",
    "occluded_by_consistency",
    "occluded_by_splatting",
    "resize_flow",
    "resize_image",
    "resize_sparse_flow",
]


def resize_image(image: TensorLike, size: Sequence[Extent] | tf.Tensor) -> tf.Tensor:
    """Resizes to `size`, (height, width), as float32. Values are not rescaled.

    Enlarging is bilinear with half-pixel centres, and shrinking averages over each new pixel's
    area. Unlike `tf.image.resize`, both have a gradient under XLA.
    """
    height, width = _as_size(size)

    def resize(batch: tf.Tensor) -> tf.Tensor:
        rows, columns = _samples_per_pixel(batch, (height, width))
        dense = (height * rows, width * columns)
        if not all(_known_equal(*extents) for extents in zip(size_of(batch), dense, strict=True)):
            coords = (pixel_grid(*dense) + 0.5) * (as_xy(size_of(batch)) / as_xy(dense)) - 0.5
            coords = tf.tile(coords[None], [tf.shape(batch)[0], 1, 1, 1])
            batch = sample(batch, coords, border="clamp")
        count, channels = tf.shape(batch)[0], batch.shape[-1] or tf.shape(batch)[-1]
        blocks = tf.reshape(batch, [count, height, rows, width, columns, channels])
        return tf.reduce_mean(blocks, axis=[2, 4])

    return _batched(resize, as_frames(image, "image"))


def resize_flow(flow: TensorLike, size: Sequence[Extent] | tf.Tensor) -> tf.Tensor:
    """Resizes dense flow as `resize_image` does, and scales its vectors to the new pixels.

    Flow (8, 4) resized from 64×128 to 32×32 becomes (2, 2).
    """
    flow, size = as_flow(flow), _as_size(size)
    return resize_image(flow, size) * (as_xy(size) / as_xy(size_of(flow)))


def resize_sparse_flow(
    flow: TensorLike, valid: TensorLike | None, size: Sequence[Extent] | tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    """`resize_flow` over the known pixels alone. Returns the new flow and validity mask."""
    (flow, known), size = known_flow(flow, valid), _as_size(size)
    share = resize_image(tf.cast(known, tf.float32)[..., None], size)
    rows, columns = _samples_per_pixel(flow, size)
    # A sample's nearest pixel has a weight of at least a quarter.
    known = share * tf.cast(rows * columns, tf.float32) >= 0.25
    flow = resize_flow(flow, size) / tf.where(known, share, 1.0)
    return tf.where(known, flow, 0.0), known[..., 0]


def compose(first: TensorLike, second: TensorLike) -> tf.Tensor:
    """The flow from frame A to C, given `first` from A to B and `second` from B to C.

    Where `first` leaves the frame, which `in_frame` tells, `second` is read at the nearest edge.
    """
    first, second = as_flow(first, "first"), as_flow(second, "second")
    check_same_pixels(first=first, second=second)
    return first + _batched(lambda *flows: backward_warp(*flows, border="clamp"), second, first)


def in_frame(flow: TensorLike) -> tf.Tensor:
    """True where the target lies within the frame: 0 <= X <= W - 1 and 0 <= Y <= H - 1."""
    flow = as_flow(flow)
    height, width = size_of(flow)
    target = pixel_grid(height, width) + flow
    last = as_xy((height - 1, width - 1))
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
    forward, backward = as_flow(forward, "forward"), as_flow(backward, "backward")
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
    landed = _batched(lambda *inputs: softsplat(*inputs, mode="sum"), ones, backward)
    return landed[..., 0] < threshold


def _batched(function: Callable[..., tf.Tensor], *images: tf.Tensor) -> tf.Tensor:
    if images[0].shape.rank == 3:
        return function(*(image[None] for image in images))[0]
    if images[0].shape.rank not in (4, None):
        raise ValueError(f"expected shape [H, W, C] or [N, H, W, C], got {images[0].shape}")
    return function(*images)


def _as_size(size: Sequence[Extent] | tf.Tensor) -> tuple[Extent, Extent]:
    extents = tf.unstack(size) if tf.is_tensor(size) else size
    if (
        isinstance(extents, int)
        or len(extents) != 2
        or not all(tf.is_symbolic_tensor(e) or (e >= 1 and e == int(e)) for e in extents)
    ):
        raise ValueError(f"size must be (height, width), whole and positive, got {size}")
    height, width = (e if tf.is_symbolic_tensor(e) else int(e) for e in extents)
    return height, width


def _known_equal(first: Extent, second: Extent) -> bool:
    return isinstance(first, int) and isinstance(second, int) and first == second


def _samples_per_pixel(image: tf.Tensor, size: Sequence[Extent]) -> list[Extent]:
    """How many samples a new pixel averages, down and across, so that no old pixel is skipped."""
    return [(old + new - 1) // new for old, new in zip(size_of(image), size, strict=True)]
