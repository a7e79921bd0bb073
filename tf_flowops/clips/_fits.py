"""The global motion between two frames, and whether to believe it."""

import math
from typing import Any, NamedTuple

import cv2
import numpy as np
import tensorflow as tf

from tf_flowops import geometry
from tf_flowops._core.fields import size_of
from tf_flowops._engine import Job, graph
from tf_flowops.clips._cells import Cells

_CELLS, _SMALLEST_CELL = 8192, 4
_WIDE_CUTOFF = 5.0
_AGREEMENT = 1.0  # px
_RIGID = 0.4  # the share of the texture that must follow the fit so closely
_LEAST_LIKENESS = 0.2
_SPARSE = 0.3  # how much better a few stars or beads must agree than a textured area
_CHANCE = 4.0  # over the root of the number of cells: a likeness that unrelated frames never reach


class Fit(NamedTuple):
    matrix: np.ndarray  # from the first frame to the second
    thumbnails: np.ndarray  # [h, w, 2]
    to_pixels: np.ndarray  # from cells

    def likeness(self, matrix: np.ndarray | None = None) -> float:
        """How well this or another matrix lays the edges of the frames on each other, up to 1.

        It is 0 where that could be chance, as for a black frame or across a cut.
        """
        matrix = self.matrix if matrix is None else matrix
        on_cells = np.linalg.solve(self.to_pixels, matrix @ self.to_pixels)
        first, second = cv2.split(cv2.GaussianBlur(self.thumbnails, (0, 0), 0.7))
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


def fit(
    job: Job, first: tf.Tensor, second: tf.Tensor, flow: tf.Tensor, kind: str, is_exact: bool
) -> Fit:
    """It waits for the device.

    An exact fit follows one motion alone, and is then checked against the pixels themselves. The
    other is a compromise, since one that leapt between a scene's depths would add shake.
    """
    size = size_of(first)
    cell = min(max(_SMALLEST_CELL, round(math.sqrt(math.prod(size) / _CELLS))), *size)
    to_pixels = np.array([[cell, 0, (cell - 1) / 2], [0, cell, (cell - 1) / 2], [0, 0, 1]])
    options = {"kind": kind} if is_exact else {"kind": kind, "cutoff": _WIDE_CUTOFF}

    def matrix_of(vectors: np.ndarray, weights: np.ndarray) -> np.ndarray:
        with tf.device("/CPU:0"):
            given = (tf.constant(each[None], tf.float32) for each in (vectors / cell, weights))
            return to_pixels @ _fitted(*given, **options).numpy() @ np.linalg.inv(to_pixels)

    cells = Cells.of(job, first, second, flow, cell)
    matrix = matrix_of(cells.flow, weights := cells.weights())
    if is_exact:
        aligned = Cells.of(job, first, second, tf.constant(matrix[None]), cell)
        agrees = np.linalg.norm(cells.flow - aligned.flow, axis=-1) < _AGREEMENT
        if weights[agrees].sum() > _RIGID * weights.sum():
            is_whole = cv2.erode(aligned.is_inside[..., 0], np.ones((5, 5))) > 0.99
            matrix = matrix @ matrix_of(*aligned.remainder(aligned.weights() * (agrees & is_whole)))
    return Fit(matrix / matrix[2, 2], cells.thumbnails, to_pixels)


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
