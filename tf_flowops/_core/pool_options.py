"""The options of RoI pooling, checked once for the op, its layer and its reference."""

import math
import numbers

from tf_flowops._core.arguments import Pair, Spatial, pair


def pool_options(output_size: Spatial, spatial_scale: float) -> tuple[Pair, float]:
    if not isinstance(spatial_scale, numbers.Real):
        raise TypeError(f"spatial_scale must be a number, got {spatial_scale!r}")
    if not 0 < float(spatial_scale) < math.inf:
        raise ValueError(f"spatial_scale must be positive and finite, got {spatial_scale}")
    return pair("output_size", output_size), float(spatial_scale)
