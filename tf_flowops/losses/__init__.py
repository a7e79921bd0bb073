"""Losses for flow: functions for a training loop of your own, and objects for `compile`.

Each returns a float32 scalar. Frames are [N, H, W, 3] in [0, 1], flow is [N, H, W, 2] as (dx, dy)
in pixels, and `valid` is a mask or float weights [N, H, W]. `predictions` is a list of flows that
ends with the final one. Each spans the whole frame, at any resolution, and is measured in its own
pixels.
"""

from tf_flowops.losses._base import FlowLoss
from tf_flowops.losses._mixture import Mixture, mixture
from tf_flowops.losses._prediction import Prediction
from tf_flowops.losses._supervised import (
    EndPoint,
    MultiScale,
    Sequence,
    end_point,
    multi_scale,
    sequence,
)
from tf_flowops.losses._terms import (
    census,
    charbonnier,
    consistency,
    edge_aware_smoothness,
    gradient,
    photometric,
    smoothness,
)
from tf_flowops.losses._unsupervised import Unsupervised, unflow_terms
from tf_flowops.losses._windowed import ncc, ssim

# isort: split
# For the training step.
from tf_flowops.losses._base import as_predictions as as_predictions
from tf_flowops.losses._judging import final_for as final_for
from tf_flowops.losses._judging import total as total

__all__ = [
    "EndPoint",
    "FlowLoss",
    "Mixture",
    "MultiScale",
    "Prediction",
    "Sequence",
    "Unsupervised",
    "census",
    "charbonnier",
    "consistency",
    "edge_aware_smoothness",
    "end_point",
    "gradient",
    "mixture",
    "multi_scale",
    "ncc",
    "photometric",
    "sequence",
    "smoothness",
    "ssim",
    "unflow_terms",
]
