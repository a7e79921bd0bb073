"""Disparity maps: Middlebury's and ETH3D's PFM, and KITTI's PNG."""

import numpy as np

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import LARGEST_KNOWN
from tf_flowops._core.files import (
    FileFormatError,
    PathLike,
    as_path,
    check_size,
    extension,
    write_atomically,
)
from tf_flowops.io._flow import read_pfm
from tf_flowops.io._images import read_pixels

_KITTI_STEPS_PER_PIXEL = 256


def read_disparity(path: PathLike) -> tuple[np.ndarray, np.ndarray]:
    """Reads a .pfm or KITTI .png file as (disparity [H, W] float32, valid [H, W] bool).

    Unknown pixels hold 0. They are infinite or NaN in a PFM file, and 0 in KITTI's.
    """
    path = as_path(path)
    is_pfm = extension(path, (".pfm", ".png"), "a disparity map") == ".pfm"
    values = read_pfm(path) if is_pfm else read_pixels(path)
    if values.shape[-1] != 1:
        raise FileFormatError(f"{path}: {values.shape[-1]} channels, but a disparity map has one")
    if not is_pfm and values.dtype != np.uint16:
        raise FileFormatError(
            f"{path}: 8 bits of an unknown scale, but KITTI's disparity is a 16-bit PNG"
        )
    values = values[..., 0]
    valid = np.abs(values) <= LARGEST_KNOWN if is_pfm else values > 0
    disparity = values if is_pfm else values.astype(np.float32) / _KITTI_STEPS_PER_PIXEL
    return np.where(valid, disparity, np.float32(0)), valid


def write_disparity(path: PathLike, disparity: TensorLike) -> None:
    """Writes disparity [H, W] atomically as a .pfm file, in which infinity means unknown."""
    path, disparity = as_path(path), np.asarray(disparity, "<f4")
    extension(path, (".pfm",), "a written disparity map")
    if disparity.ndim != 2:
        raise ValueError(f"disparity must have shape [H, W], got {disparity.shape}")
    height, width = disparity.shape
    check_size(path, height, width)
    write_atomically(path, f"Pf\n{width} {height}\n-1.0\n".encode() + disparity[::-1].tobytes())
