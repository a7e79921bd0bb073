"""The ops as functions, each beside its gradient hook."""

from tf_flowops._core.sparse_kernel import SparseKernel
from tf_flowops.functional import _vectorizing  # noqa: F401
from tf_flowops.functional._convex_upsample import convex_upsample
from tf_flowops.functional._correlation import correlation, spatial_correlation
from tf_flowops.functional._deform_conv import deform_conv2d
from tf_flowops.functional._downsample import downsample
from tf_flowops.functional._forward_warp import forward_warp
from tf_flowops.functional._lookup import CorrelationPyramid
from tf_flowops.functional._prroi_pool import prroi_pool
from tf_flowops.functional._softsplat import softsplat
from tf_flowops.functional._sparse_conv import sparse_conv2d
from tf_flowops.functional._warp import backward_warp, sample

# isort: split
# For the layers and `compat`, not for users.
from tf_flowops.functional._correlation import correlate as correlate
from tf_flowops.functional._lookup import build_pyramid as build_pyramid
from tf_flowops.functional._lookup import look_up as look_up
from tf_flowops.functional._softsplat import splat as splat
from tf_flowops.functional._warp import resample as resample

__all__ = [
    "CorrelationPyramid",
    "SparseKernel",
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
