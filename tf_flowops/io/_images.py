"""Frames: TensorFlow decodes PNG and JPEG, and OpenCV the rest."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.files import (
    FileFormatError,
    PathLike,
    as_path,
    check_size,
    extension,
    read_in_graph,
    write_atomically,
)
from tf_flowops._core.specs import FRAME_SPEC
from tf_flowops.extras import import_tool

_NETPBM_EXTENSIONS = (".ppm", ".pgm")
WRITABLE_EXTENSIONS = (".png", ".jpg", ".jpeg")
IMAGE_EXTENSIONS = WRITABLE_EXTENSIONS + _NETPBM_EXTENSIONS
"""What `read_image` reads, in lower case and with the dot."""


_PNG_START = b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR"
# JPEG spends at least one bit on each 8x8 block, and its decoder paints missing ones grey.
_MOST_JPEG_PIXELS_PER_BYTE = 512


def read_image(path: PathLike | tf.Tensor) -> Any:
    """Reads a PNG, JPEG, PPM or PGM file as RGB [H, W, 3], float32 in [0, 1].

    Grey is repeated, alpha is dropped, and 16 bits are kept. The result is a NumPy array, or a
    tensor if `path` is a tensor in a graph, as in `Dataset.map`.
    """
    if tf.is_symbolic_tensor(path):
        return read_in_graph(read_image, path, FRAME_SPEC)
    path = as_path(path)
    suffix = extension(path, IMAGE_EXTENSIONS, "a frame")
    content = path.read_bytes()
    if suffix in _NETPBM_EXTENSIONS:
        return _to_unit_range(_decode_netpbm(path, content))
    if tf.io.is_jpeg(content):
        return _to_unit_range(_decode_jpeg(path, content))
    return _to_unit_range(decode_png(path, content))


def write_image(path: PathLike, image: TensorLike) -> None:
    """Writes [H, W, 3] or [H, W, 1], uint8 or floats in [0, 1], as an 8-bit PNG or JPEG."""
    path = as_path(path)
    suffix = extension(path, WRITABLE_EXTENSIONS, "a picture to write")
    image = np.asarray(image)
    if image.ndim != 3 or image.shape[-1] not in (1, 3):
        raise ValueError(f"image must have shape [H, W, 3] or [H, W, 1], got {image.shape}")
    check_size(path, *image.shape[:2])
    if image.dtype != np.uint8:
        if np.issubdtype(image.dtype, np.integer):
            raise TypeError(f"image must hold uint8, or floats in [0, 1], got {image.dtype}")
        image = np.rint(np.nan_to_num(image.astype(np.float32)).clip(0, 1) * 255).astype(np.uint8)
    encode = tf.io.encode_png if suffix == ".png" else tf.io.encode_jpeg
    write_atomically(path, encode(image).numpy())


def read_video(path: PathLike) -> Iterator[np.ndarray]:
    """Yields the frames of a video file one by one, as `read_image` gives them."""
    cv2 = import_tool("cv2", "Reading a video")
    path = as_path(path)
    # OpenCV would also take a URL or a pattern, and does not say why it cannot open a file.
    path.open("rb").close()
    video = cv2.VideoCapture(str(path.resolve()))
    try:
        found, frame = video.read()
        if not found:
            raise FileFormatError(f"{path}: not a video that OpenCV can read")
        while found:
            yield _to_unit_range(frame[..., ::-1])
            found, frame = video.read()
    finally:
        video.release()


def decode_png(path: Path, content: bytes, *, must_be_16_bit_rgb: bool = False) -> np.ndarray:
    """The pixels of any PNG as RGB uint16."""
    if not content.startswith(_PNG_START) or len(content) < 26:
        raise FileFormatError(f"{path}: not a PNG file")
    width, height, bits, colour_type = struct.unpack_from(">IIBB", content, len(_PNG_START))
    check_size(path, height, width)
    if must_be_16_bit_rgb and (bits, colour_type) != (16, 2):
        raise FileFormatError(f"{path}: a picture, not KITTI flow, which is a 16-bit RGB PNG")
    try:
        return tf.io.decode_png(content, channels=3, dtype=tf.uint16).numpy()
    except tf.errors.InvalidArgumentError as error:
        raise FileFormatError(f"{path}: the PNG is cut off or damaged") from error


def _decode_jpeg(path: Path, content: bytes) -> np.ndarray:
    damaged = FileFormatError(f"{path}: the JPEG is cut off or damaged")
    try:
        height, width, _ = tf.io.extract_jpeg_shape(content).numpy().tolist()
        check_size(path, height, width)
        if height * width > _MOST_JPEG_PIXELS_PER_BYTE * len(content):
            raise damaged
        return tf.io.decode_jpeg(content, channels=3, dct_method="INTEGER_ACCURATE").numpy()
    except tf.errors.InvalidArgumentError as error:
        raise damaged from error


def _decode_netpbm(path: Path, content: bytes) -> np.ndarray:
    cv2 = import_tool("cv2", f"Reading {path.suffix} frames")
    damaged = FileFormatError(f"{path}: cut off, or not a PPM or PGM file")
    try:
        image = cv2.imdecode(
            np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
        )
    except cv2.error as error:
        raise damaged from error
    if image is None or image.dtype.kind != "u":
        raise damaged
    return image[..., ::-1]


def _to_unit_range(image: np.ndarray) -> np.ndarray:
    return np.divide(image, np.iinfo(image.dtype).max, dtype=np.float32, order="C")
