"""RAFT's correlation lookup, without the all-pairs volume."""

from collections.abc import Sequence

import tensorflow as tf
from tensorflow.python.framework import ops

from tf_flowops._core.arguments import Spatial, TensorLike, features, same_type
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.gradients import Gradients, keep_wanted, wanted
from tf_flowops._core.lookup_options import checked_levels, checked_pool, checked_radius
from tf_flowops._native import raw_ops
from tf_flowops.functional._lookup_merging import merged
from tf_flowops.functional._lookup_volume import shared_volume


class CorrelationPyramid:
    """RAFT's multi-scale correlation lookup, in memory linear in the pixels.

    Build it once for a pair of feature maps, then call it with coordinates as often as needed.
    Both maps and the coordinates have gradients.

    Args:
        first: [N, h, w, C], the queries, on a grid of any size. P points are [N, 1, P, C].
        second: [N, H, W, C]. Each level after the first holds the means of the one before it.
        levels: The number of levels, at most 16. One that has pooled down to nothing gives zeros.
        radius: How far a window reaches from its centre, in a level's own pixels.
        pool: What each level divides the size and the coordinates by: 1 or 2 for each axis.
            `radius=(0, 4), pool=(1, 2)` searches along rows, for stereo.
    """

    def __init__(
        self,
        first: TensorLike,
        second: TensorLike,
        levels: int = 4,
        radius: Spatial = 4,
        *,
        pool: Spatial = 2,
    ) -> None:
        self._radius = checked_radius(radius)
        self._pyramid = build_pyramid(first, second, levels, pool=pool)

    def __call__(self, coords: TensorLike) -> tf.Tensor:
        """Each pixel's dot products with a window of every level, over the square root of C.

        Args:
            coords: [N, h, w, 2], the windows' centres as (x, y) in `second`. For flow, that is the
                pixel grid plus the flow. A centre that is not finite gives 0 and no gradient.

        Returns:
            [N, h, w, levels * Kx * Ky] of the features' type, where K = 2 * radius + 1. The level
            varies slowest and the vertical offset fastest, as RAFT's weights expect.
        """
        return look_up(self._pyramid, coords, self._radius)


def build_pyramid(
    first: TensorLike, second: TensorLike, levels: int, *, pool: Spatial
) -> list[tf.Tensor]:
    first, second = features("first", first), features("second", second)
    same_type(first=first, second=second)
    levels, pool = checked_levels(levels), checked_pool(pool)
    # One op for each map, so that a map without a gradient costs nothing in the backward pass.
    like = tf.stop_gradient(first)
    packed_first, _ = raw_ops.flow_ops_pyramid(first, like, levels=1, pool=(1, 1))
    packed_second, layout = raw_ops.flow_ops_pyramid(
        second, like, levels=levels, pool=pool, any_grid=True
    )
    return [packed_first, packed_second, tf.stop_gradient(layout)]


def look_up(pyramid: Sequence[tf.Tensor], coords: TensorLike, radius: Spatial) -> tf.Tensor:
    first, second, layout = pyramid
    coords, radius = coordinates("coords", coords, layout, axes=slice(1, 3)), checked_radius(radius)
    if (volume := shared_volume(first, second, layout, radius)) is not None:
        return raw_ops.flow_ops_volume_lookup(*pyramid, coords, volume, radius=radius)
    return raw_ops.flow_ops_correlation_lookup(*pyramid, coords, radius=radius)


@ops.RegisterGradient("FlowOpsPyramid")
def _pyramid_gradient(op: tf.Operation, gradient: tf.Tensor, _: tf.Tensor) -> Gradients:
    return [raw_ops.flow_ops_pyramid_grad(merged(gradient), op.outputs[1]), None]


@ops.RegisterGradient("FlowOpsCorrelationLookup")
@ops.RegisterGradient("FlowOpsVolumeLookup")
def _lookup_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    def run(first: bool, second: bool, coords: bool) -> Gradients:
        if not (first or second or coords):
            return [None] * 3
        gradients = raw_ops.flow_ops_correlation_lookup_grad(
            *op.inputs[:4],
            gradient,
            radius=op.get_attr("radius"),
            want_first=first,
            want_second=second,
            want_coords=coords,
        )
        return keep_wanted(gradients, [first, second, coords])

    first, second, _, coords, *volume = wanted(op)
    # Apart, so that a graph can prune the coordinates' gradient where it proves unused.
    of_maps, of_coords = run(first, second, False)[:2], run(False, False, coords)[2]
    return [*of_maps, None, of_coords, *(None for _ in volume)]
