"""The ops as functions, each beside its gradient hook."""

from tf_flowops.functional._correlation import correlation, spatial_correlation
from tf_flowops.functional._warp import backward_warp, sample

__all__ = [
    "backward_warp",
    "correlation",
    "sample",
    "spatial_correlation",
]
