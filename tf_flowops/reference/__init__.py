"""The ops in plain TensorFlow, float64 included: the oracle, the baseline and a portable form."""

from tf_flowops.reference._convex_upsample import convex_upsample
from tf_flowops.reference._correlation import correlation, spatial_correlation
from tf_flowops.reference._deform_conv import deform_conv2d
from tf_flowops.reference._downsample import downsample
from tf_flowops.reference._forward_warp import forward_warp
from tf_flowops.reference._lookup import CorrelationPyramid
from tf_flowops.reference._prroi_pool import prroi_pool
from tf_flowops.reference._softsplat import softsplat
from tf_flowops.reference._sparse_conv import sparse_conv2d
from tf_flowops.reference._warp import backward_warp, sample

__all__ = [
    "CorrelationPyramid",
    "backward_warp",
    "convex_upsample",
    "correlation",
    "deform_conv2d",
    "downsample",
    "forward_warp",
    "prroi_pool",
    "sample",
    "softsplat",
    "sparse_conv2d",
    "spatial_correlation",
]
