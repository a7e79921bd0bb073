"""Polyharmonic splines through scattered points, in float64 as they are ill conditioned."""

import numpy as np
import tensorflow as tf

from tf_flowops._core.fields import Extent

_LEAST_SQUARE = 1e-10


def spline(
    points: tf.Tensor, values: tf.Tensor, queries: tf.Tensor, order: int, smoothing: float
) -> tf.Tensor:
    """The values [N, Q, 2] at `queries` [Q, 2] of a spline through `points` [N, P, 2]."""

    def basis(at: tf.Tensor) -> tf.Tensor:
        """A radial function for each point, and then x, y and 1."""
        squares = sum(tf.square(at[:, :, None, i] - points[:, None, :, i]) for i in range(2))
        squares = tf.maximum(squares, tf.constant(_LEAST_SQUARE, tf.float64))
        radial = squares ** (order / 2) * (1 if order % 2 else tf.math.log(squares) / 2)
        return tf.concat([radial, at, tf.ones_like(at[..., :1])], -1)

    count = tf.shape(points)[1]
    fits = basis(points) + smoothing * tf.eye(count, count + 3, dtype=tf.float64)
    no_affine_part = tf.pad(tf.linalg.matrix_transpose(fits[..., -3:]), [(0, 0), (0, 0), (0, 3)])
    weights = tf.linalg.solve(
        tf.concat([fits, no_affine_part], 1), tf.pad(values, [(0, 0), (0, 3), (0, 0)])
    )
    return basis(tf.tile(queries[None], [tf.shape(points)[0], 1, 1])) @ weights


def along_the_edges(height: Extent, width: Extent, intervals: int) -> tf.Tensor:
    """The points (y, x) that cut each edge of an image into that many intervals."""
    shares = np.indices([intervals + 1] * 2).reshape(2, -1).T / intervals
    on_edge = shares[np.isin(shares, (0, 1)).any(1)]
    return tf.cast([height - 1, width - 1], tf.float64) * on_edge
