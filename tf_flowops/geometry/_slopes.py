"""A flow's spatial derivatives, and the fields that follow from them."""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import as_flow, axes_of, sides_of


def jacobian(flow: TensorLike) -> tf.Tensor:
    """[..., i, j]: the slope of the flow's component i along axis j, both in (x, y, z) order.

    The differences are central, and one-sided at the edges, as those of `numpy.gradient` are.
    """
    flow = as_flow(flow, volumes=True)
    return tf.stack([_slope(flow, axis) for axis in range(axes_of(flow))], axis=-1)


def divergence(flow: TensorLike) -> tf.Tensor:
    """du/dx + dv/dy (+ dw/dz), without a channel axis. It is positive where the flow spreads."""
    slopes = jacobian(flow)
    return tf.add_n([slopes[..., axis, axis] for axis in range(slopes.shape[-1])])


def vorticity(flow: TensorLike) -> tf.Tensor:
    """dv/dx - du/dy, without a channel axis, or for volumes the curl [N, D, H, W, 3].

    Since y points down, it is positive where the picture turns clockwise.
    """
    slopes = jacobian(flow)
    if slopes.shape[-1] == 2:
        return slopes[..., 1, 0] - slopes[..., 0, 1]
    planes = (2, 1), (0, 2), (1, 0)
    return tf.stack([slopes[..., i, j] - slopes[..., j, i] for i, j in planes], axis=-1)


def strain(flow: TensorLike) -> tf.Tensor:
    """The small-strain tensor [..., i, j], which is the symmetric part of `jacobian`."""
    slopes = jacobian(flow)
    return (slopes + tf.linalg.matrix_transpose(slopes)) / 2


def jacobian_determinant(flow: TensorLike) -> tf.Tensor:
    """det(I + `jacobian`), without a channel axis: the factor by which each pixel's area grows.

    It is 1 for a rigid motion, and 0 or less where the flow folds over.
    """
    slopes = jacobian(flow)
    # Written out, since `tf.linalg.det` has no gradient at a singular matrix, nor under XLA.
    rows = tf.unstack(slopes + tf.eye(slopes.shape[-1]), axis=-2)
    if len(rows) == 2:
        (a, b), (c, d) = (tf.unstack(row, axis=-1) for row in rows)
        return a * d - b * c
    return tf.reduce_sum(rows[0] * tf.linalg.cross(rows[1], rows[2]), axis=-1)


def _slope(flow: tf.Tensor, axis: int) -> tf.Tensor:
    """Along x for `axis` 0, y for 1 and z for 2."""

    def part(start: int | None, stop: int | None) -> tf.Tensor:
        return flow[(..., slice(start, stop), *[slice(None)] * (axis + 1))]

    after = tf.concat([part(1, None), part(-1, None)], -2 - axis)
    before = tf.concat([part(None, 1), part(None, -1)], -2 - axis)
    places = tf.cast(tf.range(sides_of(flow, axis + 1)[0]), tf.float32)
    one_over_span = tf.where(places * places[::-1] > 0, 0.5, 1.0)
    return (after - before) * tf.reshape(one_over_span, [-1, *[1] * (axis + 1)])
