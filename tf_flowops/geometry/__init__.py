"""Resizing, chaining, fitting and differentiating flow, and the masks that follow from it.

Flow is [N, H, W, 2] or [H, W, 2], or for volumes [N, D, H, W, 3]. Results are float32. Masks are
bool, without the channel axis, and pass no gradient.
"""

from tf_flowops.geometry._following import (
    compose,
    in_frame,
    integrate,
    occluded_by_consistency,
    occluded_by_splatting,
)
from tf_flowops.geometry._resizing import resize_flow, resize_image, resize_sparse_flow
from tf_flowops.geometry._slopes import (
    divergence,
    jacobian,
    jacobian_determinant,
    strain,
    vorticity,
)
from tf_flowops.geometry._transforms import fit_transform, transform_flow

# isort: split
# For `models`.
from tf_flowops.geometry._least_squares import KINDS as KINDS

__all__ = [
    "compose",
    "divergence",
    "fit_transform",
    "in_frame",
    "integrate",
    "jacobian",
    "jacobian_determinant",
    "occluded_by_consistency",
    "occluded_by_splatting",
    "resize_flow",
    "resize_image",
    "resize_sparse_flow",
    "strain",
    "transform_flow",
    "vorticity",
]
