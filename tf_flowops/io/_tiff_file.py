"""Opens a TIFF file with tifffile, and finds its images along their axes."""

import contextlib
import functools
import io
import logging
import math
import struct
import threading
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import IO, Any

import numpy as np

from tf_flowops._core.files import FileFormatError
from tf_flowops.extras import import_tool

_SIGNS_OF_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, struct.error)
UNNAMED = "IQ"  # tifffile's letters for a row of pages and for an unknown axis


def tifffile() -> ModuleType:
    return import_tool("tifffile", "TIFF")


class Stream:
    """A file that tifffile cannot tell is on a disk.

    So it opens none of the files that the metadata name, and writes through `write`.
    """

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self.name = file, name

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def fileno(self) -> int:
        raise io.UnsupportedOperation


@contextlib.contextmanager
def open_images(path: Path) -> Iterator["Images"]:
    # The tifffile of Python 3.10 does not derive its own error from ValueError.
    damage = (tifffile().TiffFileError, OSError, *_SIGNS_OF_DAMAGE)
    with path.open("rb") as file, contextlib.ExitStack() as stack:
        try:
            with _without_log():
                tiff = tifffile().TiffFile(Stream(file, path.name), is_ndtiff=False)
                images = Images(stack.enter_context(tiff))
            yield images
        except FileFormatError:
            raise
        except damage as error:
            raise FileFormatError(f"{path}: not a readable TIFF file: {error}") from error


class Images:
    """The grey or colour images of a TIFF file, without its thumbnails.

    Attributes:
        numbers: of the images, with an axis for each letter of `axes`. None has a length of 1.
        is_whole: whether the file ends as it should.
    """

    def __init__(self, tiff: Any) -> None:
        self.tiff, self._per_page, self._run = tiff, 1, None
        self._pages = [page for page in _each_page_once(tiff) if not page.is_reduced]
        # The last page links to 0. At any other link tifffile has given up, and only logs it.
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        self.is_whole = tiff.filehandle.read(4) == bytes(4)
        self.axes, self.numbers = "I", np.arange(len(self._pages))
        self._image: tuple[str, tuple[int, ...]] | None = None  # else each page has its own
        if not self._pages:
            raise ValueError("it holds no image")
        if series := _described_series(tiff):
            self._follow(series)
        elif (tiff.imagej_metadata or {}).get("images", 0) > len(self._pages):
            self.is_whole = False
        lengths = zip(self.axes, self.numbers.shape, strict=True)
        self.axes = "".join(axis for axis, length in lengths if length > 1)
        self.numbers = self.numbers.squeeze()
        self._read_page = functools.lru_cache(1)(functools.partial(_read, self._pages, self._run))

    def page(self, number: int) -> Any:
        """The page that describes an image."""
        return self._pages[0 if self._run else number // self._per_page]

    def read(self, number: int) -> np.ndarray:
        """An image's stored numbers, as [H, W, samples]."""
        page = self.page(number).keyframe
        axes, shape = self._image or (page.axes, page.shape)
        index, within = divmod(number, self._per_page)
        image = self._read_page(index).reshape(self._per_page, *shape)[within]
        return np.moveaxis(image, 0, -1) if axes[0] == "S" else np.atleast_3d(image)

    def _follow(self, series: Any) -> None:
        split = series.axes.index("SY" if "SY" in series.axes else "Y")
        self._image = series.axes[split:], series.shape[split:]
        self._per_page = series.keyframe.size // math.prod(series.shape[split:])
        if not self._per_page or series.axes[split:] not in ("YX", "SYX", "YXS", "YXC", "YXQ"):
            raise ValueError(f"its axes are {series.axes}, which do not end in an image's")
        self.axes, outer = series.axes[:split], series.shape[:split]
        if series.is_truncated:  # one page describes all, as in ImageJ's files above 4 GB
            self._pages, self._run = [series.keyframe], series.dataoffset
            stored = (self.tiff.filehandle.size - series.dataoffset) // series.keyframe.nbytes
            if stored * self._per_page < math.prod(outer):
                raise ValueError(f"it is cut off after {stored} of {math.prod(outer)} images")
            self.numbers = np.arange(math.prod(outer)).reshape(outer)
            return
        count = series.size // series.keyframe.size
        self._pages = [series[index] for index in range(count)]
        is_here = np.repeat([page is not None for page in self._pages], self._per_page)
        # A data set may go on in other files, which are not ours to open.
        places = [np.unique(along) for along in np.nonzero(is_here.reshape(1, *outer))]
        self.numbers = np.arange(is_here.size).reshape(1, *outer)[np.ix_(*places)][0]
        if not is_here[self.numbers].all():
            raise ValueError(f"some of its images along {self.axes} are missing")


def _read(pages: list[Any], run: int | None, index: int) -> np.ndarray:
    if run is None:
        return np.asarray(pages[index].asarray())
    page = pages[0]
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    return np.asarray(
        page.parent.filehandle.read_array(dtype, page.size, run + index * page.nbytes)
    )


def _each_page_once(tiff: Any) -> Iterator[Any]:
    seen: set[int] = set()
    for page in tiff.pages:
        if page.offset in seen:
            raise ValueError(f"its page {len(seen)} links back to an earlier one")
        seen.add(page.offset)
        yield page


def _described_series(tiff: Any) -> Any:
    """The series whose axes the metadata give, or None if the pages only follow each other."""
    every = [series for series in tiff.series if not series.keyframe.is_reduced]
    if not every or every[0].kind in ("generic", "uniform"):
        return None
    if len(every) == 1:
        return every[0]
    # A program that appends to a file starts a series each time.
    appended = UNNAMED + "T" * (every[0].kind == "shaped")
    if any(len(series.axes.rstrip("YXS")) > (series.axes[0] in appended) for series in every):
        raise ValueError(f"it holds {len(every)} series, such as positions: save each by itself")
    return None


@contextlib.contextmanager
def _without_log() -> Iterator[None]:
    """tifffile logs what we raise, and warns of the files that it may not open."""
    logger, thread = logging.getLogger("tifffile"), threading.get_ident()

    def is_from_elsewhere(record: logging.LogRecord) -> bool:
        return record.thread != thread

    logger.addFilter(is_from_elsewhere)
    try:
        yield
    finally:
        logger.removeFilter(is_from_elsewhere)
