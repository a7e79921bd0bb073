"""Keras layers. Each takes its function's options in the constructor, and its tensors as a list.

Each also takes `data_format`, which is by default Keras's `image_data_format`.
"""

from tf_flowops.layers._convex_upsample import ConvexUpsample
from tf_flowops.layers._correlation import Correlation, SpatialCorrelation
from tf_flowops.layers._deform_conv import DeformConv2D
from tf_flowops.layers._downsample import Downsample
from tf_flowops.layers._forward_warp import ForwardWarp
from tf_flowops.layers._lookup import CorrelationLookup, CorrelationPyramid
from tf_flowops.layers._prroi_pool import PrRoIPool
from tf_flowops.layers._resize_flow import ResizeFlow
from tf_flowops.layers._softsplat import Softsplat
from tf_flowops.layers._sparse_conv import SparseConv2D
from tf_flowops.layers._warp import BackwardWarp, Sample

# isort: split
# For the packages above, not for users.
from tf_flowops.layers._base import FlowLayer as FlowLayer
from tf_flowops.layers._base import OpLayer as OpLayer
from tf_flowops.layers._sparse_conv import ALGORITHMS as ALGORITHMS
from tf_flowops.layers._sparse_conv import check_sparsity as check_sparsity

__all__ = [
    "BackwardWarp",
    "ConvexUpsample",
    "Correlation",
    "CorrelationLookup",
    "CorrelationPyramid",
    "DeformConv2D",
    "Downsample",
    "ForwardWarp",
    "PrRoIPool",
    "ResizeFlow",
    "Sample",
    "Softsplat",
    "SparseConv2D",
    "SpatialCorrelation",
]
