"""RAFT's correlation lookup, without the all-pairs volume."""

from collections.abc import Sequence
from functools import partial

import tensorflow as tf

from tf_flowops._core.arguments import Pair, Spatial, TensorLike, feature_maps, narrowed, wide_type
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._core.lookup_options import checked_levels, checked_pool, checked_radius
from tf_flowops._native import raw_ops
from tf_flowops._native.tf_internals import recomputation_depth
from tf_flowops.functional._float64 import checked_twin
from tf_flowops.functional._lookup_merging import merged
from tf_flowops.functional._lookup_volume import read_through_volume
from tf_flowops.functional._second_order import Positions, SecondOrder
from tf_flowops.reference import raw_ops as twins


class CorrelationPyramid:
    """RAFT's multi-scale correlation lookup, in memory linear in the pixels.

    Build it once for a pair of feature maps, then call it with coordinates as often as needed.
    Both maps and the coordinates have gradients. To TensorFlow it is a nest of tensors, so it can
    be an argument of `tf.function`, `tf.while_loop`, `tf.recompute_grad` or `keras.remat`.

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

    def __tf_flatten__(self) -> tuple[Spatial, tuple[tf.Tensor, ...]]:
        return self._radius, tuple(self._pyramid)

    @classmethod
    def __tf_unflatten__(cls, radius: Pair, tensors: Sequence[tf.Tensor]) -> "CorrelationPyramid":
        pyramid = cls.__new__(cls)
        pyramid._radius, pyramid._pyramid = radius, list(tensors)
        return pyramid


def build_pyramid(
    first: TensorLike, second: TensorLike, levels: int, *, pool: Spatial
) -> list[tf.Tensor]:
    first, second = feature_maps(first, second)
    levels, pool = checked_levels(levels), checked_pool(pool)
    if first.dtype == tf.float64:  # the twin reads the maps as they are
        layout = build_pyramid(narrowed(first), narrowed(second), levels, pool=pool)[2]
        return [first, second, layout]
    # One op for each map, so that a map without a gradient costs nothing in the backward pass.
    like = tf.stop_gradient(first)
    packed_first, _ = raw_ops.flow_ops_pyramid(first, like, levels=1, pool=(1, 1))
    packed_second, layout = raw_ops.flow_ops_pyramid(
        second, like, levels=levels, pool=pool, any_grid=True
    )
    return [packed_first, packed_second, tf.stop_gradient(layout)]


@tf.autograph.experimental.do_not_convert
def look_up(pyramid: Sequence[tf.Tensor], coords: TensorLike, radius: Spatial) -> tf.Tensor:
    first, second, layout = pyramid
    _refuse_if_closed_over(tf.convert_to_tensor(layout))
    coords = coordinates("coords", coords, layout, wide_type(first), axes=slice(1, 3))
    radius = checked_radius(radius)
    if first.dtype == tf.float64:
        return checked_twin(
            twins.flow_ops_correlation_lookup, _pack_and_read, *pyramid, coords, radius
        )
    if (costs := read_through_volume(first, second, layout, coords, radius)) is not None:
        return costs
    return raw_ops.flow_ops_correlation_lookup(*pyramid, coords, radius=radius)


def _refuse_if_closed_over(layout: tf.Tensor) -> None:
    """A block is recomputed on copies of its arguments, but on the very tensors it closed over."""
    depth = recomputation_depth()
    if depth > vars(layout).setdefault("flowops_first_read_at_depth", depth):
        raise ValueError(
            "a block under tf.recompute_grad or keras.remat reads a CorrelationPyramid from "
            "outside it, whose features would get no gradient. Pass the pyramid as an argument, as "
            "in tf.recompute_grad(block)(pyramid, coords)"
        )


def _pack_and_read(
    first: tf.Tensor, second: tf.Tensor, layout: tf.Tensor, coords: tf.Tensor, radius: Pair
) -> tf.Tensor:
    levels, *pool = layout.shape[4:7]
    return look_up(build_pyramid(first, second, levels, pool=pool), coords, radius)


@tf.RegisterGradient("FlowOpsPyramid")
def _pyramid_gradient(op: tf.Operation, gradient: tf.Tensor, _: tf.Tensor) -> Gradients:
    options = attributes(op, ["levels", "pool"])
    return [raw_ops.flow_ops_pyramid_grad(merged(gradient), op.outputs[1], **options), None]


@tf.RegisterGradient("FlowOpsPyramidGrad")
def _pyramid_second_gradient(op: tf.Operation, maps: tf.Tensor) -> Gradients:
    return [raw_ops.flow_ops_pyramid(maps, maps, **attributes(op, ["levels", "pool"])).packed, None]


@tf.RegisterGradient("FlowOpsCorrelationLookup")
@tf.RegisterGradient("FlowOpsVolumeLookup")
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


@tf.RegisterGradient("FlowOpsCorrelationLookupGrad")
def _lookup_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    """A coarser level's cells begin at whole numbers too, so `Positions` holds for all of them."""
    read = partial(raw_ops.flow_ops_correlation_lookup, radius=op.get_attr("radius"))
    return SecondOrder(op, incoming, first=0, second=1, coords=3).by_kernels(read, Positions(3, 2))


@tf.RegisterGradient("FlowOpsMergedLookupGrad")
def _merged_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    read = partial(raw_ops.flow_ops_correlation_lookup, radius=op.get_attr("radius"))
    return SecondOrder(op, incoming, first=0, second=1).by_formula(
        lambda *inputs: [read(*inputs[:3], coords) for coords in inputs[3:]],
        outputs=len(op.inputs[3:]) // 2,
    )


tf.no_gradient("FlowOpsVolumeFactor")  # the lookup's own gradient accounts for the volume
