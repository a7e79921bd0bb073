"""The global motion between two frames, and whether to believe it.

The device sums up a pair on a coarse grid of cells, and the host does the rest.
"""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
import tensorflow as tf

from tf_flowops import geometry
from tf_flowops._core.fields import size_of
from tf_flowops._engine import Job, graph, program, to_arrays
from tf_flowops.clips._sums import channel_mean, rimmed
from tf_flowops.functional import backward_warp

_CELLS, _SMALLEST_CELL = 8192, 4
_FAINT = 0.02  # of a frame's mean texture
_CLEAR = 0.25  # of a cell's texture. Past it cells weigh the same, so that the largest area wins
_LEAST_LIKENESS = 0.2
_SPARSE = 0.3  # how much better a few stars or beads must agree than a textured area
_CHANCE = 4.0  # over the root of the number of cells: a likeness that unrelated frames never reach


class Fit(NamedTuple):
    matrix: np.ndarray  # from the first frame to the second
    thumbnails: tuple[np.ndarray, np.ndarray]
    to_pixels: np.ndarray  # from cells

    def likeness(self, matrix: np.ndarray | None = None) -> float:
        """How well this or another matrix lays the edges of the frames on each other, up to 1.

        It is 0 where that could be chance, as for a black frame or across a cut.
        """
        matrix = self.matrix if matrix is None else matrix
        on_cells = np.linalg.solve(self.to_pixels, matrix @ self.to_pixels)
        first, second = (cv2.GaussianBlur(each, (0, 0), 0.7) for each in self.thumbnails)
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        moved = cv2.warpPerspective(
            second, on_cells, first.shape[::-1], flags=flags, borderValue=math.nan
        )
        own, found = _slopes(first), _slopes(moved)
        is_shared = np.isfinite(found).all(0)
        least = max(_LEAST_LIKENESS, _CHANCE / math.sqrt(is_shared.sum() + _CHANCE**2))
        if least >= 1:
            return 0.0
        own, found = own[:, is_shared], found[:, is_shared]
        by_area, by_contrast = _correlation(_capped(own), _capped(found)), _correlation(own, found)
        likeness = max(by_area, by_contrast - _SPARSE)
        return likeness if likeness > least else 0.0


def fit(job: Job, first: tf.Tensor, second: tf.Tensor, flow: tf.Tensor, **options: Any) -> Fit:
    """`options` are those of `fit_transform`. It waits for the device."""
    size = size_of(first)
    cell = min(max(_SMALLEST_CELL, round(math.sqrt(math.prod(size) / _CELLS))), *size)
    ((cells,),) = to_arrays(_summed(job, first, second, flow, cell=cell))
    with tf.device("/CPU:0"):
        given = cells[None, ..., :2] / cell, _weights(cells[..., 4:])[None]
        on_cells = _fitted(*map(tf.constant, given), **options).numpy()
    to_pixels = np.array([[cell, 0, (cell - 1) / 2], [0, cell, (cell - 1) / 2], [0, 0, 1]])
    matrix = to_pixels @ on_cells @ np.linalg.inv(to_pixels)
    return Fit(matrix / matrix[2, 2], (cells[..., 2].copy(), cells[..., 3].copy()), to_pixels)


@program
def _summed(first: tf.Tensor, second: tf.Tensor, flow: tf.Tensor, *, cell: int) -> tf.Tensor:
    """Each cell's flow, its grey in both frames, and products of their slopes along the flow."""
    first, second = (channel_mean(frame[..., :3]) for frame in (first, second))
    (x, y), (u, v) = map(_gradient, (first, backward_warp(second, flow, border="clamp")))
    is_inside = tf.cast(geometry.in_frame(flow), tf.float32)[..., None]
    shared = (is_inside * each for each in (x * u, y * v, (x * v + y * u) / 2))
    fields = flow, first, second, *shared, (x * x + y * y + u * u + v * v) / 4
    return tf.concat([tf.nn.avg_pool2d(field, cell, cell, "VALID") for field in fields], -1)


def _gradient(grey: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    padded = rimmed(grey)
    across, down = padded[:, :, 2:] - padded[:, :, :-2], padded[:, 2:] - padded[:, :-2]
    return (
        across[:, :-2] + across[:, 1:-1] + across[:, 2:],
        down[:, :, :-2] + down[:, :, 1:-1] + down[:, :, 2:],
    )


def _weights(products: np.ndarray) -> np.ndarray:
    """High where both frames show the same texture, in two directions.

    Noise, a plain sky, a straight edge and what becomes hidden all get next to nothing.
    """
    xx, yy, xy, energy = np.moveaxis(cv2.blur(products, (3, 3)), -1, 0)
    weakest = ((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)).clip(0)
    return np.minimum(weakest / (energy + _FAINT * energy.mean() + 1e-20) / _CLEAR, 1) ** 3


@graph
def _fitted(flow: tf.Tensor, weights: tf.Tensor, **options: Any) -> tf.Tensor:
    return geometry.fit_transform(flow, weights, **options)[0]


def _slopes(thumbnail: np.ndarray) -> np.ndarray:
    return thumbnail[1:, 1:] - np.array([thumbnail[1:, :-1], thumbnail[:-1, 1:]])


def _capped(slopes: np.ndarray) -> np.ndarray:
    """So that a caption counts only for its area."""
    lengths = np.hypot(*slopes)
    return slopes / np.hypot(lengths, lengths.mean() + 1e-6)


def _correlation(own: np.ndarray, found: np.ndarray) -> float:
    """The worse of the two directions, since black bars agree in one."""
    lengths = np.linalg.norm(own, axis=1) * np.linalg.norm(found, axis=1)
    return float(((own * found).sum(1) / (lengths + 1e-12)).min())
