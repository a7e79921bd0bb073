"""TIFF files, through tifffile. One page is an image, and several are a clip."""

import contextlib
import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_flowops._core.files import MAX_PIXELS, FileFormatError, check_size
from tf_flowops.extras import import_tool
from tf_flowops.io._pixels import Turn, as_pixels

TIFF_EXTENSIONS = (".tif", ".tiff")


class Stack:
    """The pages of a TIFF file, without its thumbnails."""

    def __init__(self, path: Path, max_pixels: int = MAX_PIXELS) -> None:
        self.path, self._max_pixels = path, max_pixels
        with self._open() as tiff:
            self.count = sum(not page.is_reduced for page in tiff.pages)
            # The last page links to 0. At any other link tifffile has given up, and only logs it.
            tiff.filehandle.seek(tiff.pages.next_page_offset)
            self._is_whole = tiff.filehandle.read(4) == bytes(4)
            series = tiff.series[0]
            axes = {a: size for a, size in zip(series.axes, series.shape, strict=True) if size > 1}
            beyond = [size for axis, size in axes.items() if axis not in _WITHIN_A_PAGE]
        if len(beyond) > 1 or (self._is_whole and math.prod(beyond) > self.count):
            raise FileFormatError(
                f"{path}: its {self.count} page(s) are not one frame each, but hold {axes}: "
                "save one channel and one plane as a plain stack"
            )

    def pages(self, first: int = 0) -> Iterator[np.ndarray]:
        with self._open() as tiff:
            for number, page in enumerate(page for page in tiff.pages if not page.is_reduced):
                if number >= first:
                    yield self._pixels(page)
        if not self._is_whole:
            raise FileFormatError(f"{self.path}: cut off or damaged after page {self.count}")

    def only_page(self) -> np.ndarray:
        if self.count > 1:
            raise FileFormatError(
                f"{self.path}: a stack of {self.count} pages is a clip, not one frame"
            )
        (pixels,) = self.pages()
        return pixels

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        tifffile = import_tool("tifffile", "Reading TIFF")
        # The tifffile of Python 3.10 does not derive its own error from ValueError.
        damage = (tifffile.TiffFileError, *_SIGNS_OF_DAMAGE)
        with self.path.open("rb") as file:
            try:
                with tifffile.TiffFile(file) as tiff:
                    yield tiff
            except FileFormatError:
                raise
            except damage as error:
                raise FileFormatError(f"{self.path}: not a readable TIFF file: {error}") from error

    def _pixels(self, page: Any) -> np.ndarray:
        check_size(self.path, page.imagelength, page.imagewidth, self._max_pixels)
        colours = page.photometric.name
        if colours == "YCBCR" and page.compression.name == "JPEG":
            colours = "RGB"  # as its decoder returns it
        if page.samplesperpixel not in _CHANNELS.get(colours, ()):
            raise ValueError(f"it has {page.samplesperpixel} channel(s) of kind {colours}")
        stored = page.asarray()
        if page.axes[0] == "S":
            stored = np.moveaxis(stored, 0, -1)
        if colours == "PALETTE":
            stored = page.colormap.T[stored]
        elif stored.dtype.kind == "u" and page.bitspersample % 8:
            stored = stored / (2**page.bitspersample - 1)
        if stored.shape[2:] == (2,):
            stored = stored[..., [0, 0, 0, 1]]
        pixels = as_pixels(stored, "a page", np.uint16)
        upright = Turn.of_tag(page.tags.valueof("Orientation"))
        return upright(~pixels if colours == "MINISWHITE" else pixels)


_SIGNS_OF_DAMAGE = (ValueError, TypeError, LookupError, RuntimeError, struct.error)
_WITHIN_A_PAGE = "YXS"
_CHANNELS = {"MINISBLACK": (1, 2), "MINISWHITE": (1,), "PALETTE": (1,), "RGB": (3, 4)}
