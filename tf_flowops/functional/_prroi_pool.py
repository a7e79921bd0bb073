"""Precise RoI pooling."""

from functools import partial

import tensorflow as tf

from tf_flowops import reference
from tf_flowops._core.arguments import Spatial, TensorLike, floats, wide_type
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._core.pool_options import pool_options
from tf_flowops._native import raw_ops
from tf_flowops.functional._float64 import ops_for
from tf_flowops.functional._second_order import SecondOrder


def prroi_pool(
    features: TensorLike, rois: TensorLike, output_size: Spatial, spatial_scale: float = 1.0
) -> tf.Tensor:
    """The exact mean of the bilinear surface over each bin of each box (Jiang et al. 2018).

    Nothing is rounded or sampled, so the corners have a gradient as well as the features. Pixel
    centres lie on the integers, and the map is 0 outside. A box without a finite, positive area
    gives zeros.

    Args:
        features: [N, H, W, C].
        rois: [R, 5], as (batch index, x1, y1, x2, y2). A negative index marks a padding row, which
            gives zeros. An index past the batch is an error on the CPU, and NaN on a GPU.
            bfloat16 is refused for a map beyond 256 of the corners' units, and float16 beyond 2048.
        output_size: The number of bins, (Ph, Pw) or one int for both.
        spatial_scale: From the corners' units to pixels of `features`, such as 1 / 16.

    Returns:
        [R, Ph, Pw, C], of the features' type.
    """
    bins, scale = pool_options(output_size, spatial_scale)
    features = floats("features", features)
    return ops_for(features).flow_ops_prroi_pool(
        features,
        coordinates("rois", rois, features, wide_type(features), scale=scale),
        output_size=bins,
        spatial_scale=scale,
    )


@tf.RegisterGradient("FlowOpsPrroiPool")
def _prroi_pool_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    wants = wanted(op)
    gradients = raw_ops.flow_ops_prroi_pool_grad(
        *op.inputs,
        gradient,
        want_features=wants[0],
        want_rois=wants[1],
        **attributes(op, ["output_size", "spatial_scale"]),
    )
    return keep_wanted(gradients, wants)


@tf.RegisterGradient("FlowOpsPrroiPoolGrad")
def _prroi_pool_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    second = SecondOrder(op, incoming, features=0, rois=1)
    options = attributes(op, ["output_size", "spatial_scale"])
    if second.moves("rois"):
        return second.by_formula(partial(reference.prroi_pool, **options))
    return second.by_kernels(partial(raw_ops.flow_ops_prroi_pool, **options))
