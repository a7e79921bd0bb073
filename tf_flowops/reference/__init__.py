"""The ops in plain TensorFlow, float64 included: the oracle, the baseline and a portable form."""

from tf_flowops.reference._correlation import correlation, spatial_correlation
from tf_flowops.reference._downsample import downsample
from tf_flowops.reference._forward_warp import forward_warp
from tf_flowops.reference._warp import backward_warp, sample

__all__ = [
    "backward_warp",
    "correlation",
    "downsample",
    "forward_warp",
    "sample",
    "spatial_correlation",
]
