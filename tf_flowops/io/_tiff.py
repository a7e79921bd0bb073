"""Reading TIFF files. One moment is an image, and several are a clip."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_flowops._core.files import MAX_PIXELS, FileFormatError, check_size
from tf_flowops.io import _tiff_colours as colours
from tf_flowops.io._frames import Look, StackLook
from tf_flowops.io._pixels import Levels
from tf_flowops.io._tiff_file import UNNAMED, Images, open_images

TIFF_EXTENSIONS = (".tif", ".tiff")
_CALIBRATION = ("unit", "yunit", "zunit", "spacing")  # by ImageJ's names
_TIMING_AND_DISPLAY = ("finterval", "tunit", "fps", "mode", "min", "max", "Ranges", "LUTs")


class View(NamedTuple):
    """What to read of a TIFF file.

    Attributes:
        channel, plane: from 0. They are needed where a file has several.
        levels: for numbers that are not pixels. By default, those of the whole file.
    """

    channel: int | None = None
    plane: int | None = None
    levels: Levels | None = None

    def check(self, path: Path) -> None:
        """Refuses a choice for a file of another format."""
        if self[:2] != (None, None) and path.suffix.lower() not in TIFF_EXTENSIONS:
            raise ValueError(f"a channel and a plane are for a TIFF file, but {path} is not one")

    def shared_by(self, paths: Sequence[Path], max_pixels: int = MAX_PIXELS) -> "View":
        """With one brightness for the same number in all those frames."""
        tiffs = (Stack(p, max_pixels, self) for p in paths if p.suffix.lower() in TIFF_EXTENSIONS)
        first = next(tiffs, None)
        if first is None or first.levels is None:
            return self
        each = [first.levels, *filter(None, (stack.levels for stack in tiffs))]
        return self._replace(levels=Levels.spanning(each))


WHOLE = View()


class Stack:
    """The frames of a TIFF file.

    Attributes:
        count: how many there are.
    """

    def __init__(self, path: Path, max_pixels: int = MAX_PIXELS, view: View = WHOLE) -> None:
        self.path, self._max_pixels, self._view = path, max_pixels, view
        with open_images(path) as images:
            self._numbers = self._arranged(images)
            self._is_whole, self._held = images.is_whole, images.axes
            self.count, planes, channels = self._numbers.shape
            page = images.page(self._numbers.flat[0]).keyframe
            types = {images.page(number).keyframe.dtype for number in self._numbers.flat}
            self._has_pixels = all(dtype in (bool, np.uint8, np.uint16) for dtype in types)
            self._plane = self._chosen("plane", view.plane, planes)
            self._channel, self._sample = 0, None
            if channels > 1 or (view.channel is None and not colours.has_channels(page)):
                self._channel = self._chosen("channel", view.channel, channels)
            else:
                self._sample = self._chosen("channel", view.channel, page.samplesperpixel)
            self._look = _stack_look(images, page, planes, channels)

    @functools.cached_property
    def levels(self) -> Levels | None:
        """None if its numbers are pixels as they are. Otherwise finding them reads every frame."""
        if self._has_pixels:
            return None
        return self._view.levels or Levels.spanning(map(Levels.of, self._pictures()))

    @property
    def look(self) -> Look:
        """For writing what `pages` gives, at any rate, in this file's type of number."""
        tags = {name: tag for name, tag in self._look.tags.items() if name != "colormap"}
        metadata = {
            key: self._look.metadata[key] for key in _CALIBRATION & self._look.metadata.keys()
        }
        return Look(stack=StackLook(levels=self.levels, tags=tags, metadata=metadata))

    @property
    def stored_look(self) -> Look:
        """For writing what `stored` gives, with this file's axes."""
        return Look(stack=self._look)

    def pages(self) -> Iterator[np.ndarray]:
        """The chosen channel and plane of each frame, as pixels."""
        yield from map(self.levels.to_pixels, self._pictures()) if self.levels else self._pictures()
        self._check_end()

    def stored(self) -> Iterator[np.ndarray]:
        """Each frame's own numbers as [H, W, C], where C runs over all planes and channels."""
        with open_images(self.path) as images:
            for numbers in self._numbers:
                yield np.dstack([self._values(images, number) for number in numbers.flat])
        self._check_end()

    def only_page(self) -> np.ndarray:
        if self.count > 1:
            advice = ". To read one plane, use --plane or plane=" * (self._held[-1:] == "Z")
            raise FileFormatError(
                f"{self.path}: a stack of {self.count} pages is a clip, not one frame{advice}"
            )
        (pixels,) = self.pages()
        return pixels

    def _arranged(self, images: Images) -> np.ndarray:
        """The images' numbers as [time, plane, channel]."""
        axes = "".join("T" if axis in UNNAMED else axis for axis in images.axes)
        if "T" not in axes and self._view.plane is None:
            axes = axes.replace("Z", "T")  # ImageJ calls the pages of any plain stack slices
        if len(set(axes) & set("TZC")) < len(axes):
            raise FileFormatError(
                f"{self.path}: its axes are {images.axes}, of lengths {images.numbers.shape}: "
                "name them with T for time, Z for planes and C for channels"
            )
        axes += "".join(axis for axis in "TZC" if axis not in axes)
        numbers = images.numbers.reshape(images.numbers.shape + (1,) * (3 - images.numbers.ndim))
        return numbers.transpose([axes.index(axis) for axis in "TZC"])

    def _chosen(self, name: str, choice: int | None, count: int) -> int:
        if choice is None and count > 1:
            no_time = "its axes hold no time, but " if self.count == 1 else "it has "
            raise FileFormatError(
                f"{self.path}: {no_time}{count} {name}s. To read one, use --{name} or {name}=, "
                f"from 0 to {count - 1}"
            )
        if choice is not None and not 0 <= choice < count:
            raise FileFormatError(
                f"{self.path}: has no {name} {choice}, only {count} of them, counted from 0"
            )
        return choice or 0

    def _pictures(self) -> Iterator[np.ndarray]:
        with open_images(self.path) as images:
            for number in self._numbers[:, self._plane, self._channel]:
                values = self._values(images, number)
                if self._sample is None:
                    yield colours.picture(images.page(number).keyframe, values)
                else:
                    yield values[..., [self._sample]]

    def _values(self, images: Images, number: int) -> np.ndarray:
        page = images.page(number).keyframe
        check_size(self.path, page.imagelength, page.imagewidth, self._max_pixels)
        if colours.is_plain(page):
            return colours.values(page, images.read(number))
        return colours.by_pillow(self.path, images.page(number))

    def _check_end(self) -> None:
        if not self._is_whole:
            raise FileFormatError(f"{self.path}: cut off or damaged after page {self.count}")


def _stack_look(images: Images, page: Any, planes: int, channels: int) -> StackLook:
    tags = {"resolution": page.resolution, "resolutionunit": page.resolutionunit}
    if (table := colours.lookup_table(page)) is not None:
        tags["colormap"] = table
    known = images.tiff.imagej_metadata or {}
    metadata = {key: known[key] for key in (*_CALIBRATION, *_TIMING_AND_DISPLAY) if key in known}
    return StackLook(planes, channels, None, tags, metadata)
