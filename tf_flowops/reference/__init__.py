"""The ops in plain TensorFlow, float64 included: the oracle, the baseline and a portable form."""

from tf_flowops.reference._correlation import correlation, spatial_correlation
from tf_flowops.reference._warp import backward_warp, sample

__all__ = [
    "backward_warp",
    "correlation",
    "sample",
    "spatial_correlation",
]
