"""Flow files: Middlebury's .flo, KITTI's PNG, PFM, .npy and OpenEXR."""

import re
import struct
import tokenize
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import LARGEST_KNOWN
from tf_flowops._core.files import (
    FileFormatError,
    PathLike,
    as_path,
    check_size,
    extension,
    read_in_graph,
    replacing,
)
from tf_flowops._core.specs import FLOW_SPEC, VALID_SPEC
from tf_flowops.io._exr import read_exr, write_exr
from tf_flowops.io._images import encode, read_pixels

_UNKNOWN = np.float32(1e10)
_FLO_TAG = b"PIEH"
_FLO_HEADER = struct.Struct("<4sii")
_PFM_HEADER = re.compile(
    rb"P([Ff])\s+(\d{1,10})\s+(\d{1,10})\s+([-+]?)[\d.]+(?:[eE][-+]?\d+)?[ \r]*\n"
)
_KITTI_ZERO = 2**15
_KITTI_STEPS_PER_PIXEL = 64


def read_flow(path: PathLike | tf.Tensor) -> tuple[Any, Any]:
    """Reads a flow file as (flow [H, W, 2] float32, valid [H, W] bool).

    It is a .flo, KITTI .png, .pfm, .npy or .exr file.

    Unknown pixels hold 0. They are those that KITTI's mask marks, or where a component is NaN,
    infinite or beyond 1e9. The results are NumPy arrays, or tensors if `path` is a tensor in a
    graph, as in `Dataset.map`.
    """
    if tf.is_symbolic_tensor(path):
        return read_in_graph(read_flow, path, (FLOW_SPEC, VALID_SPEC))
    path = as_path(path)
    read, _ = _FORMATS[extension(path, FLOW_EXTENSIONS, "a flow file")]
    flow = read(path)
    known = _known(flow)
    return np.where(known[..., None], flow, np.float32(0)), known


def write_flow(path: PathLike, flow: TensorLike, valid: TensorLike | None = None) -> None:
    """Writes flow [H, W, 2] atomically, in the format that the extension of `path` names.

    Unknown pixels are stored as 1e10, or in KITTI's mask. KITTI's PNG rounds to 1/64 px, and
    refuses flow beyond 512 px.
    """
    path = as_path(path)
    _, write = _FORMATS[extension(path, FLOW_EXTENSIONS, "a flow file")]
    flow = np.asarray(flow, np.float32)
    if flow.ndim != 3 or flow.shape[-1] != 2:
        raise ValueError(f"flow must have shape [H, W, 2], got {flow.shape}")
    size = flow.shape[:2]
    check_size(path, *size)
    if valid is not None:
        if np.shape(valid) not in (size, (*size, 1)):
            raise ValueError(
                f"valid must have shape {size}, one value for each pixel, got {np.shape(valid)}"
            )
        flow = np.where(np.asarray(valid).reshape(*size, 1) > 0, flow, _UNKNOWN)
    # An estimate is known everywhere, and goes to the file without a copy.
    if not -LARGEST_KNOWN <= flow.min() <= flow.max() <= LARGEST_KNOWN:
        flow = np.where(_known(flow)[..., None], flow, _UNKNOWN)
    with replacing(path) as file:
        write(file, np.ascontiguousarray(flow, "<f4"))


def read_pfm(path: PathLike) -> np.ndarray:
    """Reads any PFM file, such as a disparity map, as float32 [H, W, 1] or [H, W, 3]."""
    path = as_path(path)
    with path.open("rb") as file:
        header = _PFM_HEADER.match(file.read(128))
    if not header:
        raise FileFormatError(f"{path}: not a PFM file, which starts with PF or Pf and a size")
    kind, width, height, sign = header.groups()
    shape = (int(height), int(width), 3 if kind == b"F" else 1)
    bottom_up = _read_floats(path, header.end(), shape, "<f4" if sign == b"-" else ">f4")
    return np.ascontiguousarray(bottom_up[::-1], np.float32)


def _known(flow: np.ndarray) -> np.ndarray:
    """`fields.known_flow`'s mask in NumPy, since a TensorFlow op would hang in a forked process."""
    small = np.abs(flow) <= LARGEST_KNOWN
    return small[..., 0] & small[..., 1]


def _read_floats(path: Path, offset: int, shape: tuple[int, int, int], dtype: str) -> np.ndarray:
    height, width, channels = shape
    check_size(path, height, width)
    needed, held = 4 * height * width * channels, path.stat().st_size - offset
    if held != needed:
        raise FileFormatError(
            f"{path}: cut off or damaged: {width}x{height} pixels take {needed} bytes, "
            f"but it holds {held}"
        )
    return np.fromfile(path, dtype, offset=offset).reshape(shape)


def _read_flo(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        header = file.read(_FLO_HEADER.size)
    if len(header) < _FLO_HEADER.size or not header.startswith(_FLO_TAG):
        raise FileFormatError(f"{path}: not a .flo file, which starts with PIEH and a size")
    _, width, height = _FLO_HEADER.unpack(header)
    return _read_floats(path, _FLO_HEADER.size, (height, width, 2), "<f4")


def _write_flo(file: BinaryIO, flow: np.ndarray) -> None:
    height, width, _ = flow.shape
    file.write(_FLO_HEADER.pack(_FLO_TAG, width, height))
    file.write(flow.data)


def _read_kitti(path: Path) -> np.ndarray:
    pixels = read_pixels(path)
    if pixels.dtype != np.uint16 or pixels.shape[-1] != 3:
        raise FileFormatError(f"{path}: a picture, not KITTI flow, which is a 16-bit RGB PNG")
    flow = (pixels[..., :2].astype(np.float32) - _KITTI_ZERO) / _KITTI_STEPS_PER_PIXEL
    return np.where(pixels[..., 2:] > 0, flow, _UNKNOWN)


def _write_kitti(file: BinaryIO, flow: np.ndarray) -> None:
    known = flow[..., :1] != _UNKNOWN
    flow = np.where(known, flow, 0)
    largest, limit = np.abs(flow).max(), _KITTI_ZERO // _KITTI_STEPS_PER_PIXEL
    if largest > limit:
        raise ValueError(
            f"KITTI's PNG holds flow up to {limit} px, got {largest:g} px: write a .flo file"
        )
    steps = np.minimum(np.rint(flow * _KITTI_STEPS_PER_PIXEL) + _KITTI_ZERO, 2**16 - 1)
    file.write(encode(".png", np.dstack([steps, known]).astype(np.uint16)))


def _read_pfm_flow(path: Path) -> np.ndarray:
    channels = read_pfm(path)
    if channels.shape[-1] == 1:
        raise FileFormatError(
            f"{path}: one channel, like a disparity map, but PFM flow has three: use io.read_pfm"
        )
    return channels[..., :2]


def _write_pfm(file: BinaryIO, flow: np.ndarray) -> None:
    height, width, _ = flow.shape
    file.write(f"PF\n{width} {height}\n-1.0\n".encode())
    file.write(np.pad(flow[::-1], [(0, 0), (0, 0), (0, 1)]).data)


def _read_npy(path: Path) -> np.ndarray:
    try:
        # Mapping compares the header with the file's length before any memory is spent.
        flow = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, tokenize.TokenError) as error:
        raise FileFormatError(f"{path}: cut off, or not a .npy file of numbers") from error
    if flow.ndim != 3 or flow.shape[-1] != 2 or flow.dtype.kind not in "fiu":
        raise FileFormatError(
            f"{path}: flow must be numbers of shape [H, W, 2], got {flow.dtype} {flow.shape}"
        )
    check_size(path, *flow.shape[:2])
    return np.array(flow, np.float32)


def write_array(path: Path, array: np.ndarray) -> None:
    """Writes any array as a .npy file, atomically."""
    with replacing(path) as file:
        _write_npy(file, np.ascontiguousarray(array))


def _write_npy(file: BinaryIO, array: np.ndarray) -> None:
    # np.save writes round the file object, and does not say that the disk is full.
    np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
    file.write(array.data)


_FORMATS = {
    ".flo": (_read_flo, _write_flo),
    ".png": (_read_kitti, _write_kitti),
    ".pfm": (_read_pfm_flow, _write_pfm),
    ".npy": (_read_npy, _write_npy),
    ".exr": (read_exr, write_exr),
}
FLOW_EXTENSIONS = tuple(_FORMATS)
"""What `read_flow` and `write_flow` take, in lower case and with the dot."""
