"""Losses for flow: functions for a training loop of your own, and objects for `compile`."""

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

__all__ = [
    "EndPoint",
    "MultiScale",
    "Sequence",
    "Unsupervised",
    "census",
    "charbonnier",
    "consistency",
    "edge_aware_smoothness",
    "end_point",
    "gradient",
    "multi_scale",
    "photometric",
    "sequence",
    "smoothness",
    "unflow_terms",
]
