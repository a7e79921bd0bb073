"""Between flow and the matrices of global motions."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, choice, positions
from tf_flowops._core.fields import (
    Extent,
    as_size,
    as_xy,
    axes_of,
    batched,
    known_flow,
    pixel_grid,
    pixel_weights,
    sides_of,
)
from tf_flowops.geometry._least_squares import KINDS, fewest_points, fit

_MOST_POINTS = 2**14  # of a larger flow, one pixel stands for each run of pixels
_VOTERS = 384  # the points whose median residual judges a fit
_FINALISTS, _REWEIGHTINGS = 12, 6
_CUTOFF = 3.0  # times the median residual, which is 3.5 standard deviations of normal noise
_LEAST_CUTOFF = 0.01  # px


def transform_flow(matrix: TensorLike, size: Sequence[Extent] | tf.Tensor) -> tf.Tensor:
    """The flow of a global motion. With `backward_warp` it is a spatial transformer.

    Args:
        matrix: [N, 3, 3] or [3, 3], which takes (x, y, 1) from the first frame to the second, up
            to a factor. For volumes it is [N, 4, 4], and takes (x, y, z, 1).
        size: (height, width), or (depth, height, width).

    Returns:
        [N, *size, 2] or [*size, 2], or [N, *size, 3] for volumes.
    """
    size = as_size(size)
    axes = len(size)
    matrix = positions("matrix", matrix, tf.float64)
    square = [axes + 1] * 2
    if not any(map(matrix.shape.is_compatible_with, (square, [None, *square]))):
        raise ValueError(
            f"matrix must have shape [N, {axes + 1}, {axes + 1}] for size {size}, "
            f"got {matrix.shape}"
        )
    # Subtracting the identity first keeps a small motion exact at large coordinates.
    change = tf.cast(matrix - matrix[..., -1:, -1:] * np.eye(axes + 1), tf.float32)
    spread = (..., *[None] * axes, slice(None))
    *columns, moved = (column[spread] for column in tf.unstack(change, axes + 1, axis=-1))
    grid = pixel_grid(*size)
    for axis, column in enumerate(columns):  # no matrix product, which a GPU would round to TF32
        moved += column * grid[..., axis : axis + 1]
    depth = moved[..., axes:] + tf.cast(matrix[..., -1, -1:], tf.float32)[spread]
    return (moved[..., :axes] - grid * moved[..., axes:]) / depth


def fit_transform(
    flow: TensorLike,
    weights: TensorLike | None = None,
    *,
    kind: str = "similarity",
    cutoff: float = _CUTOFF,
) -> tf.Tensor:
    """The global motion that most of a flow follows, as a matrix for `transform_flow`.

    Whatever moves otherwise is ignored, up to about 40% of the weight. The fit starts from
    the least median residual among many small samples, and is refined with Tukey's biweight. Of a
    large flow it reads 16,384 pixels, drawn by weight. The same input always gives the same result.

    Args:
        flow: [N, H, W, 2] or [H, W, 2], or for volumes [N, D, H, W, 3]. Unknown pixels are ignored.
        weights: A mask or float weights, one for each pixel.
        kind: `"translation"`; `"similarity"`, which also turns and scales; `"affine"`; or
            `"homography"`.
        cutoff: Residuals past this many times their median are ignored. Where the scene has depth,
            a larger one gives a compromise, which changes less from frame to frame.

    Returns:
        [N, 3, 3] or [3, 3], or [N, 4, 4], whose last element is 1. Without a known pixel it is the
        identity.
    """
    choice("kind", kind, KINDS)
    if not 1 < cutoff < math.inf:
        raise ValueError(f"cutoff must be a number above 1, got {cutoff}")
    flow, known = known_flow(flow, weights, volumes=True)
    weights = tf.cast(pixel_weights(known, weights), tf.float32)[..., None]
    return batched(partial(_fit_batch, kind, cutoff), flow, weights, axes=axes_of(flow))


def _fit_batch(kind: str, cutoff: float, flow: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """Fits in coordinates from -1 to 1, which keep the equations well conditioned."""
    axes = axes_of(flow)
    extents = tf.cast(as_xy(sides_of(flow, axes)), tf.float64)
    centre, unit = (extents - 1) / 2, tf.reduce_max(extents) / 2
    places, vectors, weights = _points(flow, weights)
    sources, targets = (places - centre) / unit, (places + vectors - centre) / unit
    matrix = _robust_fit(kind, sources, targets, weights, cutoff, _LEAST_CUTOFF / unit)

    def scaling(scale: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
        top = tf.concat([scale * np.eye(axes), shift[:, None]], 1)
        return tf.concat([top, np.eye(axes + 1)[-1:]], 0)

    matrix = scaling(unit, centre) @ matrix @ scaling(1 / unit, -centre / unit)
    return tf.cast(matrix / matrix[:, -1:, -1:], tf.float32)


def _points(flow: tf.Tensor, weights: tf.Tensor) -> list[tf.Tensor]:
    """In float64, the places [N, P, axes] of the pixels to fit, their vectors and their weights."""
    axes = axes_of(flow)
    count, sides = tf.shape(flow)[0], sides_of(flow, axes)
    pixels = math.prod(sides)
    run = (pixels + _MOST_POINTS - 1) // _MOST_POINTS
    runs = (pixels + run - 1) // run
    weights = tf.pad(tf.reshape(weights, [count, pixels]), [(0, 0), (0, runs * run - pixels)])
    weights = tf.reshape(weights, [count, runs, run])
    shares = tf.constant(_scattered(_MOST_POINTS), tf.float32)
    index = tf.range(runs) * run + _draw(weights, shares[:runs, None])[..., 0]
    vectors = tf.gather(tf.reshape(flow, [count, pixels, axes]), index, batch_dims=1)
    places = []
    for side in sides[::-1]:
        places.append(index % side)
        index //= side
    points = tf.stack(places, -1), vectors, tf.reduce_sum(weights, -1)
    return [tf.cast(part, tf.float64) for part in points]


def _scattered(count: int) -> np.ndarray:
    """Fixed numbers between 0 and 1. Evenly spaced pixels could all lie in a few columns."""
    return np.random.default_rng(0).uniform(0.001, 0.999, count)


def _draw(weights: tf.Tensor, shares: TensorLike) -> tf.Tensor:
    """For each share, the index along the last axis at which the weights add up to it."""
    totals = tf.cumsum(tf.stop_gradient(weights), -1)
    return tf.searchsorted(totals, totals[..., -1:] * shares)


def _robust_fit(
    kind: str,
    sources: tf.Tensor,
    targets: tf.Tensor,
    weights: tf.Tensor,
    cutoff: float,
    least_cutoff: tf.Tensor,
) -> tf.Tensor:
    # Drawn by weight, so that their plain median is the weighted one.
    voters = _draw(weights, (np.arange(_VOTERS) + _scattered(_VOTERS)) / _VOTERS)
    starts, ends = (tf.gather(points, voters, batch_dims=1) for points in (sources, targets))
    start = tf.stop_gradient(_least_median_fit(kind, starts, ends, least_cutoff))
    refit = fit(kind, sources, targets)

    def reweight(matrix: tf.Tensor) -> list[tf.Tensor]:
        squares = _squared_residuals(matrix, sources, targets)
        median = _quantile(tf.gather(squares, voters, batch_dims=1), 0.5)
        return [refit(weights * _biweight(squares, cutoff**2 * median, least_cutoff))]

    return tf.while_loop(lambda _: True, reweight, [start], maximum_iterations=_REWEIGHTINGS)[0]


def _least_median_fit(
    kind: str, sources: tf.Tensor, targets: tf.Tensor, least_cutoff: tf.Tensor
) -> tf.Tensor:
    needed = fewest_points(kind, sources.shape[-1])
    # With half of the points astray, all these samples miss once in 3,000 times.
    samples = np.random.default_rng(0).integers(_VOTERS, size=(8 * 2**needed, needed))
    few = [tf.gather(points, samples, axis=1) for points in (sources, targets)]
    votes = sources[:, None], targets[:, None]

    def best(matrices: tf.Tensor, count: int) -> tf.Tensor:
        squares = _squared_residuals(matrices, *votes)
        # The mean decides among fits that are exact for half of the points.
        costs = _quantile(squares, 0.5) + 1e-6 * tf.reduce_mean(squares, -1)
        return tf.gather(matrices, tf.math.top_k(-costs, count).indices, batch_dims=1)

    finalists = best(fit(kind, *few)(tf.ones_like(few[0][..., 0])), _FINALISTS)
    # Noise can make a right sample look worse than a compromise between two motions. A narrow
    # cutoff draws each finalist towards just one of them.
    refit = fit(kind, *(tf.tile(points, [1, _FINALISTS, 1, 1]) for points in votes))
    for _ in range(2):
        squares = _squared_residuals(finalists, *votes)
        finalists = refit(_biweight(squares, _CUTOFF**2 * _quantile(squares, 0.25), least_cutoff))
    return best(finalists, 1)[:, 0]


def _biweight(squares: tf.Tensor, limit: tf.Tensor, least_cutoff: tf.Tensor) -> tf.Tensor:
    return tf.square(tf.nn.relu(1 - squares / (limit[..., None] + least_cutoff**2)))


def _squared_residuals(matrix: tf.Tensor, sources: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    moved = tf.matmul(sources, matrix[..., :-1], transpose_b=True) + matrix[..., None, :, -1]
    landed = tf.math.divide_no_nan(moved[..., :-1], moved[..., -1:])
    return tf.reduce_sum(tf.square(landed - targets), -1)


def _quantile(values: tf.Tensor, share: float) -> tf.Tensor:
    return -tf.math.top_k(-values, int(share * _VOTERS)).values[..., -1]
