"""Weighted least squares for each kind of global motion, in float64."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

KINDS = ("translation", "similarity", "affine", "homography")
_RIDGE = 1e-12  # settles what the points leave open in favour of the identity

Fit = Callable[[tf.Tensor], tf.Tensor]


def fewest_points(kind: str, axes: int) -> int:
    return {"translation": 1, "similarity": axes, "affine": axes + 1, "homography": axes + 2}[kind]


def fit(kind: str, sources: tf.Tensor, targets: tf.Tensor) -> Fit:
    """A function from the weights [..., P] of points [..., P, axes] to the best matrix for them."""
    axes = sources.shape[-1]
    if kind == "similarity" and axes == 3:
        solve = _similarity_in_space(sources, targets)
    else:
        solve = _linear_fit(_basis(kind, axes), sources, targets)
    return lambda weights: solve(
        tf.math.divide_no_nan(weights, tf.reduce_sum(weights, -1, keepdims=True))
    )


def _basis(kind: str, axes: int) -> np.ndarray:
    """The matrices whose multiples, added to the identity, give every motion of this kind."""
    cells = np.eye((axes + 1) ** 2).reshape([axes + 1] * 4)
    if kind == "translation":
        return cells[:-1, -1]
    if kind == "similarity":
        return np.stack([*cells[:-1, -1], cells[0, 0] + cells[1, 1], cells[1, 0] - cells[0, 1]])
    return np.concatenate(cells)[: axes * (axes + 1) if kind == "affine" else -1]


def _linear_fit(basis: np.ndarray, sources: tf.Tensor, targets: tf.Tensor) -> Fit:
    """Multiplied by its denominator, even a homography's equation is linear in the unknowns."""
    unknowns, axes = len(basis), sources.shape[-1]
    moved = tf.einsum("...j,kij->...ik", sources, tf.constant(basis[..., :-1])) + basis[..., -1].T
    rows = moved[..., :-1, :] - targets[..., None] * moved[..., -1:, :]
    equations = tf.concat([rows, (targets - sources)[..., None]], -1)

    def solve(weights: tf.Tensor) -> tf.Tensor:
        normal = tf.einsum("...pik,...pil->...kl", weights[..., None, None] * rows, equations)
        solution = tf.linalg.solve(normal[..., :-1] + _RIDGE * np.eye(unknowns), normal[..., -1:])
        return np.eye(axes + 1) + tf.reduce_sum(solution[..., None] * basis, -3)

    return solve


def _similarity_in_space(sources: tf.Tensor, targets: tf.Tensor) -> Fit:
    """The rotation's quaternion is the leading eigenvector of a 4×4 matrix (Horn, 1987)."""
    form = _rotation_form()

    def solve(weights: tf.Tensor) -> tf.Tensor:
        weights = weights[..., None]
        start, end = (tf.reduce_sum(weights * x, -2, keepdims=True) for x in (sources, targets))
        covariance = tf.matmul(weights * (targets - end), sources - start, transpose_a=True)
        covariance += _RIDGE * np.eye(3)
        variance = tf.reduce_sum(weights * tf.square(sources - start), [-2, -1]) + 3 * _RIDGE
        values, vectors = tf.linalg.eigh(tf.einsum("...ij,abij->...ab", covariance, form))
        products = vectors[..., -1:] * vectors[..., None, :, -1]
        scale = (values[..., -1] / variance)[..., None, None]
        linear = scale * tf.einsum("...ab,abij->...ij", products, form)
        shift = tf.linalg.matrix_transpose(end) - tf.matmul(linear, start, transpose_b=True)
        top = tf.concat([linear, shift], -1)
        return tf.concat([top, tf.zeros_like(top[..., :1, :]) + np.eye(4)[-1]], -2)

    return solve


def _rotation_form() -> tf.Tensor:
    """[a, b, i, j]: element (i, j) of a rotation, as a quadratic form in its unit quaternion."""
    form = np.zeros((4, 4, 3, 3))
    form[0, 0] = np.eye(3)
    for a, axis in enumerate(np.eye(3), 1):
        form[0, a] = form[a, 0] = np.cross(np.eye(3), axis)
        for b, other in enumerate(np.eye(3), 1):
            form[a, b] = np.outer(axis, other) + np.outer(other, axis) - (a == b) * np.eye(3)
    return tf.constant(form)
