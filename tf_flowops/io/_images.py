"""Still images. Pillow reads each header, and the formats that it can read with all their bits."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from PIL import ExifTags, Image

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.files import (
    MAX_PIXELS,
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
from tf_flowops.io._pixels import Turn, as_pixels, to_8_bits, to_floats
from tf_flowops.io._tiff import TIFF_EXTENSIONS, WHOLE, Stack, View

WRITABLE_EXTENSIONS = (".png", ".jpg", ".jpeg")
IMAGE_EXTENSIONS = (*WRITABLE_EXTENSIONS, ".ppm", ".pgm", ".bmp", ".webp", *TIFF_EXTENSIONS)
"""What `read_image` reads, in lower case and with the dot."""

_FORMATS = ("PNG", "JPEG", "PPM", "BMP", "WEBP")
# JPEG spends at least one bit on each 8x8 block, and its decoder paints missing ones grey.
_MOST_JPEG_PIXELS_PER_BYTE = 512


def read_image(
    path: PathLike | tf.Tensor, *, channel: int | None = None, plane: int | None = None
) -> Any:
    """Reads a PNG, JPEG, TIFF, BMP, WebP, PPM or PGM file as RGB [H, W, 3], float32 in [0, 1].

    Grey is repeated, alpha is dropped, 16 bits are kept, and a photograph is set upright by its
    EXIF tag. The result is a NumPy array, or a tensor if `path` is a tensor in a graph, as in
    `Dataset.map`. Of a TIFF file with several, `channel` and `plane` choose one, counted from 0.
    """
    if tf.is_symbolic_tensor(path):
        read = functools.partial(read_image, channel=channel, plane=plane)
        return read_in_graph(read, path, FRAME_SPEC)
    return to_floats(read_pixels(as_path(path), view=View(channel, plane)))


def write_image(path: PathLike, image: TensorLike) -> None:
    """Writes a grey, RGB or RGBA picture, [H, W] or [H, W, C], as a PNG or JPEG, atomically.

    It holds uint8, uint16, bool, or floats in [0, 1]. A PNG keeps alpha and the 16 bits of uint16.
    All else is written with 8 bits.
    """
    path = as_path(path)
    suffix = extension(path, WRITABLE_EXTENSIONS, "a picture to write")
    pixels = as_pixels(image, "image")
    check_size(path, *pixels.shape[:2])
    write_atomically(path, encode(suffix, pixels if suffix == ".png" else to_8_bits(pixels)))


def read_pixels(path: Path, max_pixels: int = MAX_PIXELS, view: View = WHOLE) -> np.ndarray:
    """An image with the bits and channels that it has. Its header must be within `max_pixels`."""
    view.check(path)
    if extension(path, IMAGE_EXTENSIONS, "a frame") in TIFF_EXTENSIONS:
        return Stack(path, max_pixels, view).only_page()
    with open_image(path, max_pixels) as image:
        if _is_animated(image):
            raise FileFormatError(f"{path}: an animation is a clip, not one frame")
        return _DECODERS.get(image.format, _decode_8_bits)(path, image)


def is_animation(path: Path) -> bool:
    """Whether a file with the name of an image is an animated PNG or WebP."""
    if path.suffix.lower() not in (".png", ".webp"):
        return False
    with open_image(path, MAX_PIXELS) as image:
        return _is_animated(image)


def _is_animated(image: Image.Image) -> bool:
    return image.format != "MPO" and getattr(image, "is_animated", False)  # MPO adds previews


@contextlib.contextmanager
def open_image(path: Path, max_pixels: int) -> Iterator[Image.Image]:
    """Any error of Pillow's within it names the file."""
    with path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
            check_size(path, image.height, image.width, max_pixels)
            yield image
        except FileFormatError:
            raise
        except Image.DecompressionBombError as error:
            raise FileFormatError(f"{path}: past the limit of {max_pixels} pixels") from error
        except (OSError, ValueError, SyntaxError, IndexError, EOFError) as error:
            raise FileFormatError(f"{path}: cut off, damaged or not an image") from error


def encode(suffix: str, pixels: np.ndarray) -> bytes:
    import cv2

    succeeded, content = cv2.imencode(suffix, _swap_red_and_blue(pixels))
    if not succeeded:
        raise ValueError(f"a {suffix} file cannot hold {pixels.shape[1]}x{pixels.shape[0]} pixels")
    return content.tobytes()


def _decode_8_bits(path: Path, image: Image.Image) -> np.ndarray:
    most = _MOST_JPEG_PIXELS_PER_BYTE * path.stat().st_size
    if image.format == "JPEG" and image.height * image.width > most:
        raise ValueError("too short for its size")
    mode = "RGBA" if image.has_transparency_data else "L" if image.mode == "L" else "RGB"
    upright = Turn.of_tag(image.getexif().get(ExifTags.Base.Orientation))
    return upright(np.atleast_3d(np.asarray(image.convert(mode))))


def _decode_png(path: Path, image: Image.Image) -> np.ndarray:
    """By OpenCV, which keeps 16 bits of colour."""
    import cv2

    # `getexif` would decode the pixels, in search of a tag behind them.
    tags: Any = image.getexif() if "exif" in image.info else {}
    image.verify()  # OpenCV would print its complaints
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("its pixels do not decompress")
    upright = Turn.of_tag(tags.get(ExifTags.Base.Orientation))
    return upright(_swap_red_and_blue(np.atleast_3d(pixels)))


def _decode_netpbm(path: Path, image: Image.Image) -> np.ndarray:
    """By FFmpeg, which keeps 16 bits of colour and scales any maximum to the full range."""
    av = import_tool("av", f"Reading {path.suffix} frames")
    (frame,) = av.CodecContext.create("ppm", "r").decode(av.Packet(path.read_bytes()))
    return as_pixels(frame.to_ndarray(), str(path), np.uint16)


def _swap_red_and_blue(pixels: np.ndarray) -> np.ndarray:
    import cv2

    swap = {3: cv2.COLOR_RGB2BGR, 4: cv2.COLOR_RGBA2BGRA}.get(pixels.shape[-1])
    return pixels if swap is None else cv2.cvtColor(pixels, swap)


_DECODERS: dict[str | None, Any] = {"PNG": _decode_png, "PPM": _decode_netpbm}
