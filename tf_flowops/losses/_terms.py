"""The terms of unsupervised losses, after UnFlow (Meister, Hur and Roth, 2018).

Frames are RGB [N, H, W, 3] in [0, 1], and `warped` is the second frame warped back to the first.
A mask is [N, H, W] or [N, H, W, 1], holds weights that are capped at 1, and passes no gradient.
Filters are written as slices, because a GPU rounds the inputs of a convolution to TF32.
"""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import (
    as_flow,
    as_frames,
    check_same_pixels,
    luminance,
    pixel_grid,
    size_of,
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
    first, warped = _as_frame_pair(first, warped)
    return charbonnier(255 * (first - warped), mask)


def gradient(first: TensorLike, warped: TensorLike, mask: TensorLike | None = None) -> tf.Tensor:
    """`charbonnier` of the Sobel responses of the difference, which ignore a constant offset."""
    first, warped = _as_frame_pair(first, warped)
    padded = _pad(first - warped, 1)
    across = padded[:, :, 2:] - padded[:, :, :-2]
    down = padded[:, 2:] - padded[:, :-2]
    sobel_x = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
    sobel_y = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
    weights = as_weights(mask, first)
    return (
        charbonnier(sobel_x, weights * interior(first, 0, 1))
        + charbonnier(sobel_y, weights * interior(first, 1, 0))
    ) / 2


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
    first, warped = _as_frame_pair(first, warped)
    reach = max_radius if tf.is_tensor(radius) else radius
    if reach < 1:
        raise ValueError(f"radius must be at least 1, got {reach}")
    squared = tf.square(_census_transform(first, reach) - _census_transform(warped, reach))
    offsets = tf.reshape(pixel_grid(2 * reach + 1, 2 * reach + 1) - reach, [-1, 2])
    in_window = tf.reduce_max(tf.abs(offsets), axis=-1) <= tf.cast(radius, tf.float32)
    distance = tf.reduce_sum(tf.where(in_window, squared / (0.1 + squared), 0.0), -1, keepdims=True)
    return charbonnier(distance, as_weights(mask, first) * interior(first, radius, radius))


def consistency(
    forward: TensorLike, backward: TensorLike, mask: TensorLike | None = None
) -> tf.Tensor:
    """`charbonnier` of how far each pixel ends from home, after going forward and then back."""
    return charbonnier(compose(forward, backward), mask)


def smoothness(flow: TensorLike, *, order: int = 1) -> tf.Tensor:
    """`charbonnier` of the flow's differences, summed over directions.

    Order 1 looks right and down, and is least for constant flow. Order 2 adds the diagonals,
    halves the sum, and is least for affine flow.
    """
    flow = _as_batch(as_flow(flow), "flow")
    _check_order(order)
    directions = [(0, 1), (1, 0)] if order == 1 else [(0, 1), (1, 0), (1, 1), (1, -1)]
    total = sum(tf.reduce_sum(_penalty(_difference(flow, d, order))) for d in directions)
    return total / (order * _count(flow))


def edge_aware_smoothness(
    flow: TensorLike, image: TensorLike, *, order: int = 1, edge_weight: float = 150.0
) -> tf.Tensor:
    """The flow's differences to the right and down, forgiven where `image` has an edge.

    Each `charbonnier` penalty is weighted by exp(-edge_weight · the mean absolute change in colour
    over the same pixels), as in UFlow (Jonschkowski et al., 2020). `image` gets no gradient.
    """
    flow = _as_batch(as_flow(flow), "flow")
    image = tf.stop_gradient(as_frames(image, "image"))
    check_same_pixels(flow=flow, image=image)
    _check_order(order)
    total = 0.0
    for direction in (0, 1), (1, 0):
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


def interior(image: tf.Tensor, rows: TensorLike, columns: TensorLike) -> tf.Tensor:
    """[H, W, 1]: 0 on the outermost `rows` and `columns` of each side of `image`, and 1 within."""
    down, across = (
        tf.minimum(tf.range(extent), tf.range(extent)[::-1]) >= margin
        for extent, margin in zip(size_of(image), (rows, columns), strict=True)
    )
    return tf.cast(down[:, None] & across, tf.float32)[..., None]


def _penalty(values: tf.Tensor) -> tf.Tensor:
    return (tf.square(values) + 0.001**2) ** 0.45


def _count(flow: tf.Tensor) -> tf.Tensor:
    return tf.reduce_prod(tf.cast(tf.shape(flow), tf.float32))


def _check_order(order: int) -> None:
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, got {order}")


def _as_batch(image: tf.Tensor, name: str) -> tf.Tensor:
    if image.shape.rank not in (4, None):
        raise ValueError(f"{name} must have shape [N, H, W, C], got {image.shape}")
    return image


def _as_frame_pair(first: TensorLike, warped: TensorLike) -> tuple[tf.Tensor, tf.Tensor]:
    first, warped = _as_batch(as_frames(first, "first"), "first"), as_frames(warped, "warped")
    check_same_pixels(first=first, warped=warped)
    return first, warped


def _pad(image: tf.Tensor, margin: int) -> tf.Tensor:
    return tf.pad(image, [(0, 0), (margin, margin), (margin, margin), (0, 0)])


def _neighbours(image: tf.Tensor, direction: tuple[int, int]) -> tuple[tf.Tensor, tf.Tensor]:
    """The pixels that have a neighbour at the offset (dy, dx), and those neighbours."""
    keep = {0: slice(None), 1: slice(1, None), -1: slice(None, -1)}
    dy, dx = direction
    return image[:, keep[-dy], keep[-dx]], image[:, keep[dy], keep[dx]]


def _difference(image: tf.Tensor, direction: tuple[int, int], order: int) -> tf.Tensor:
    for _ in range(order):
        image = tf.subtract(*_neighbours(image, direction))
    return image


def _census_transform(image: tf.Tensor, radius: int) -> tf.Tensor:
    """The soft sign of each neighbour's grey value less the pixel's own, one to a channel."""
    grey = 255 * luminance(image)
    height, width = size_of(grey)
    padded, window = _pad(grey, radius), range(2 * radius + 1)
    rows = tf.concat([padded[:, top : top + height] for top in window], axis=-1)
    neighbours = tf.concat([rows[:, :, left : left + width] for left in window], axis=-1)
    difference = neighbours - grey
    return difference * tf.math.rsqrt(0.81 + tf.square(difference))
