"""Fast optical-flow ops for TensorFlow and Keras 3.

Tensors are NHWC. Flow is (dx, dy) in pixels, from the first frame to the second.
"""

from tf_flowops import (
    compat,
    data,
    functional,
    geometry,
    interpolation,
    io,
    layers,
    losses,
    metrics,
    models,
    pruning,
    reference,
    training,
    viz,
)
from tf_flowops._native.xla import tune_xla
from tf_flowops.functional import (
    CorrelationPyramid,
    SparseKernel,
    backward_warp,
    convex_upsample,
    correlation,
    deform_conv2d,
    downsample,
    forward_warp,
    prroi_pool,
    sample,
    softsplat,
    sparse_conv2d,
    spatial_correlation,
)
from tf_flowops.models import export_portable

__version__ = "0.3.0"

__all__ = [
    "CorrelationPyramid",
    "SparseKernel",
    "backward_warp",
    "compat",
    "convex_upsample",
    "correlation",
    "data",
    "deform_conv2d",
    "downsample",
    "export_portable",
    "forward_warp",
    "functional",
    "geometry",
    "interpolation",
    "io",
    "layers",
    "losses",
    "metrics",
    "models",
    "prroi_pool",
    "pruning",
    "reference",
    "sample",
    "softsplat",
    "sparse_conv2d",
    "spatial_correlation",
    "training",
    "tune_xla",
    "viz",
]
