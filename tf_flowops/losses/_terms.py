"""The terms of unsupervised losses, after UnFlow (Meister, Hur and Roth, 2018).

Frames are RGB [N, H, W, 3] in [0, 1], and `warped` is the second frame warped back to the first.
Every term also takes volumes [N, D, H, W, C], with flow [N, D, H, W, 3].
A mask is [N, H, W] or [N, H, W, 1], holds weights that are capped at 1, and passes no gradient.
Filters are written as slices, because a GPU rounds the inputs of a convolution to TF32.
"""

import itertools

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import (
    as_flow,
    as_frames,
    axes_of,
    check_same_pixels,
    luminance,
    pixel_grid,
    sides_of,
)
from tf_flowops.geometry import compose


def charbonnier(values: TensorLike, mask: TensorLike | None = None) -> tf.Tensor:
    """The mean of mask · (values² + 0.001²)^0.45 over all elements of [N, H, W, C].

    The divisor counts masked elements too, so a fully masked loss is 0.
    """
    values = tf.cast(values, tf.float32)
    weights = as_weights(mask, values)
    return tf.reduce_mean(weights * _penalty(tf.where(weights > 0, values, 0.0)))


def photometric(first: TensorLike, warped: TensorLike, mask: TensorLike | None = None) -> tf.Tensor:
    """`charbonnier` of the difference in colour, on a scale of 255."""
    first, warped = as_frame_pair(first, warped)
    return charbonnier(255 * (first - warped), mask)


def gradient(first: TensorLike, warped: TensorLike, mask: TensorLike | None = None) -> tf.Tensor:
    """`charbonnier` of the Sobel responses of the difference, which ignore a constant offset."""
    first, warped = as_frame_pair(first, warped)
    padded, weights = _pad(first - warped, 1), as_weights(mask, first)
    directions, total = _directions(spatial_axes(first), diagonals=False), 0.0
    for direction in directions:
        sobel = padded
        for other in directions:
            # The sums of neighbours are (1, 1), so their differences are (1, 0, -1).
            combine = tf.subtract if other == direction else tf.add
            sobel = combine(*_neighbours(tf.add(*_neighbours(sobel, other)), other))
        total += charbonnier(sobel, weights * interior(first, *direction))
    return total / len(directions)


def census(
    first: TensorLike,
    warped: TensorLike,
    mask: TensorLike | None = None,
    *,
    radius: int | tf.Tensor = 1,
    max_radius: int = 3,
) -> tf.Tensor:
    """`charbonnier` of the soft Hamming distance between the frames' ternary census transforms.

    It compares the order of grey values in a window of 2·radius + 1 pixels, so changes of lighting
    matter little. `radius` may be a tensor, up to `max_radius`.
    """
    first, warped = as_frame_pair(first, warped)
    axes = spatial_axes(first)
    reach = max_radius if tf.is_tensor(radius) else radius
    if reach < 1:
        raise ValueError(f"radius must be at least 1, got {reach}")
    squared = tf.square(_census_transform(first, reach) - _census_transform(warped, reach))
    offsets = tf.reshape(pixel_grid(*[2 * reach + 1] * axes) - reach, [-1, axes])
    in_window = tf.reduce_max(tf.abs(offsets), axis=-1) <= tf.cast(radius, tf.float32)
    distance = tf.reduce_sum(tf.where(in_window, squared / (0.1 + squared), 0.0), -1, keepdims=True)
    return charbonnier(distance, as_weights(mask, first) * interior(first, *[radius] * axes))


def consistency(
    forward: TensorLike, backward: TensorLike, mask: TensorLike | None = None
) -> tf.Tensor:
    """`charbonnier` of how far each pixel ends from home, after going forward and then back."""
    return charbonnier(compose(forward, backward), mask)


def smoothness(flow: TensorLike, *, order: int = 1) -> tf.Tensor:
    """`charbonnier` of the flow's differences, summed over directions.

    Order 1 looks along each axis, and is least for constant flow. Order 2 adds the diagonals,
    halves the sum, and is least for affine flow.
    """
    flow = _as_batch_of_flow(flow)
    _check_order(order)
    directions = _directions(axes_of(flow), diagonals=order == 2)
    total = sum(tf.reduce_sum(_penalty(_difference(flow, d, order))) for d in directions)
    return total / (order * _count(flow))


def edge_aware_smoothness(
    flow: TensorLike, image: TensorLike, *, order: int = 1, edge_weight: float = 150.0
) -> tf.Tensor:
    """The flow's differences along each axis, forgiven where `image` has an edge.

    Each `charbonnier` penalty is weighted by exp(-edge_weight · the mean absolute change in colour
    over the same pixels), as in UFlow (Jonschkowski et al., 2020). `image` gets no gradient.
    """
    flow = _as_batch_of_flow(flow)
    image = tf.stop_gradient(as_frames(image, "image"))
    check_same_pixels(flow=flow, image=image)
    _check_order(order)
    total = 0.0
    for direction in _directions(axes_of(flow), diagonals=False):
        change = tf.reduce_mean(tf.abs(_difference(image, direction, 1)), axis=-1, keepdims=True)
        if order == 2:
            change = tf.add(*_neighbours(change, direction))
        penalty = _penalty(_difference(flow, direction, order))
        total += tf.reduce_sum(tf.exp(-edge_weight * change) * penalty)
    return total / _count(flow)


def as_weights(mask: TensorLike | None, image: tf.Tensor) -> tf.Tensor:
    """`mask` as constant float32 weights [N, H, W, 1] in [0, 1] for the pixels of `image`."""
    if mask is None:
        return tf.ones_like(image[..., :1])
    mask = tf.cast(mask, tf.float32)
    if mask.shape.rank != image.shape.rank:
        mask = mask[..., None]
    check_same_pixels(mask=mask, input=image)
    return tf.stop_gradient(tf.clip_by_value(mask, 0.0, 1.0))


def interior(image: tf.Tensor, *margins: TensorLike) -> tf.Tensor:
    """[H, W, 1] or [D, H, W, 1]: 0 within each axis's margin of either end, and otherwise 1."""
    inside = tf.constant(1.0)
    for extent, margin in zip(sides_of(image, len(margins)), margins, strict=True):
        clear = tf.minimum(tf.range(extent), tf.range(extent)[::-1]) >= margin
        inside = inside[..., None] * tf.cast(clear, tf.float32)
    return inside[..., None]


def spatial_axes(image: tf.Tensor) -> int:
    return 3 if image.shape.rank == 5 else 2


def _penalty(values: tf.Tensor) -> tf.Tensor:
    return (tf.square(values) + 0.001**2) ** 0.45


def _count(flow: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(tf.cast(tf.shape(flow), tf.float32))


def _check_order(order: int) -> None:
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, got {order}")


def _as_batch_of_flow(flow: TensorLike) -> tf.Tensor:
    flow = as_flow(flow, volumes=True)
    if flow.shape.rank not in (2 + axes_of(flow), None):
        raise ValueError(f"flow must have shape [N, H, W, 2] or [N, D, H, W, 3], got {flow.shape}")
    return flow


def as_frame_pair(first: TensorLike, warped: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    first, warped = as_frames(first, "first"), as_frames(warped, "warped")
    if first.shape.rank not in (4, 5, None):
        raise ValueError(
            f"first must have shape [N, H, W, C] or [N, D, H, W, C], got {first.shape}"
        )
    check_same_pixels(first=first, warped=warped)
    return first, warped


def _pad(image: tf.Tensor, margin: int) -> tf.Tensor:
    return tf.pad(image, [(0, 0), *[(margin, margin)] * spatial_axes(image), (0, 0)])


def _directions(axes: int, *, diagonals: bool) -> list[tuple[int, ...]]:
    """Steps along one axis, or along two as well, without their opposites."""
    steps = itertools.product((0, 1, -1), repeat=axes)
    return [step for step in steps if step > (0,) * axes and sum(map(abs, step)) <= 1 + diagonals]


def _neighbours(image: tf.Tensor, direction: tuple[int, ...]) -> tuple[tf.Tensor, tf.Tensor]:
    """The pixels that have a neighbour at an offset such as (dy, dx), and those neighbours."""
    keep = {0: slice(None), 1: slice(1, None), -1: slice(None, -1)}
    own, other = ([keep[sign * step] for step in (0, *direction)] for sign in (-1, 1))
    return image[tuple(own)], image[tuple(other)]


def _difference(image: tf.Tensor, direction: tuple[int, ...], order: int) -> tf.Tensor:
    for _ in range(order):
        image = tf.subtract(*_neighbours(image, direction))
    return image


def _census_transform(image: tf.Tensor, radius: int) -> tf.Tensor:
    """The soft sign of each neighbour's grey value less the pixel's own, one to a channel."""
    grey = 255 * luminance(image)
    neighbours = _pad(grey, radius)
    for axis, side in enumerate(sides_of(grey, spatial_axes(grey)), 1):
        windows = [(*[slice(None)] * axis, slice(at, at + side)) for at in range(2 * radius + 1)]
        neighbours = tf.concat([neighbours[window] for window in windows], axis=-1)
    difference = neighbours - grey
    return difference * tf.math.rsqrt(0.81 + tf.square(difference))
