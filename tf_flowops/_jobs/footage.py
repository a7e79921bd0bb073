"""The frames of two images, a folder, a stack or a video, which are read only when needed."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_flowops import data, io, models
from tf_flowops._core.background import Ahead
from tf_flowops.io.internal import (
    TIFF_EXTENSIONS,
    Frame,
    Look,
    Stack,
    Video,
    View,
    is_animation,
    open_video,
    read_pixels,
    refuse_times,
)

STILLS_PER_SECOND = Fraction(24)
_PIXELS_TO_A_SAMPLE = 2**27  # the most that are decoded from its key frame on: 64 frames of 1080p


class Shot(NamedTuple):
    """A frame with its names."""

    name: str  # for results: its path below its folder without the extension, or its number
    origin: str  # for messages
    frame: Frame
    left: int = 0  # the pairs that follow in its clip, where the footage may have others


@dataclasses.dataclass
class Footage:
    """One or more clips. No pair of frames joins two of them.

    Attributes:
        files: all that is read.
        clips: for each, a function that goes through its frames.
        pairs: how many there are in all. A video's header may be a little off, or give 0.
        names: those of the pairs, or None where they are numbered.
        zero: the time in the source at which a video of the results starts.
        view: what is read of TIFF files.
    """

    source: Path
    files: Sequence[Path]
    clips: Sequence[Callable[[], Iterator[Shot]]]
    pairs: int
    names: Sequence[str] | None = None
    video: Video | None = None
    is_pair: bool = False
    zero: Fraction = Fraction(0)
    view: View = dataclasses.field(default_factory=View)
    stack: Stack | None = None

    @property
    def look(self) -> Look:
        """For writing its frames again."""
        clip = self.video or self.stack
        return clip.look if clip else Look()

    @property
    def rate(self) -> Fraction:
        return self.video.rate if self.video else STILLS_PER_SECOND

    def samples(self, count: int) -> Iterator[Sequence[Frame]]:
        """About `count` pairs, spread over the footage."""
        if (video := self.video) and video.can_seek and self.pairs > count:
            opening = video.pair_near(0.0, 2)
            most = _PIXELS_TO_A_SAMPLE // math.prod(opening[0].read().shape[:2]) if opening else 2
            times = [video.seconds * (index + 0.5) / count for index in range(count)]
            later = Ahead(lambda time: video.pair_near(time, max(most, 2)), times, room=count)
            with contextlib.closing(later):
                found = filter(None, itertools.chain([opening], later))
                for _, equal in itertools.groupby(found, lambda pair: pair[0].time):
                    yield next(equal)
            return
        step = max(1, self.pairs // count)
        pairs = (pair for clip in self.clips for pair in itertools.pairwise(clip()))
        for first, second in itertools.islice(pairs, step // 2, step * count, step):
            yield first.frame, second.frame


def open_footage(
    source: Path,
    second: Path | None = None,
    start: float = 0.0,
    end: float | None = None,
    skip_damaged: bool = False,
    channel: int | None = None,
    plane: int | None = None,
) -> Footage:
    """Checks what can be checked without reading every frame."""
    source.stat()
    suffix, view = source.suffix.lower(), View(channel, plane)
    is_one_file = second is None and not source.is_dir()
    if is_one_file and (suffix not in io.IMAGE_EXTENSIONS or is_animation(source)):
        view.check(source)
        return _of_video(open_video(source, start, end, skip_damaged, models.MAX_PIXELS))
    refuse_times(source, start, end)
    if second is not None:
        second.stat()
        view = view.shared_by([source, second], models.MAX_PIXELS)
        clip = functools.partial(_images, view, [source, second], ["", ""])
        return Footage(source, [source, second], [clip], 1, is_pair=True, view=view)
    if source.is_dir():
        return _of_folder(source, view)
    if suffix in TIFF_EXTENSIONS:
        stack = Stack(source, models.MAX_PIXELS, view)
        if stack.count > 1:
            clip = functools.partial(_pages, stack)
            return Footage(source, [source], [clip], stack.count - 1, view=view, stack=stack)
        stack.only_page()  # which says so if the other pages are lost
    raise ValueError(f"{source} is one image: give a second one, or a folder or a video")


def number_name(number: int) -> str:
    return f"{number:06d}"


def _of_video(video: Video) -> Footage:
    if len(opening := list(itertools.islice(video.frames(), 2))) < 2:
        part = " from --start to --end" if video.is_part else ""
        raise ValueError(f"{video.path} has fewer than two frames{part}")

    def clip() -> Iterator[Shot]:
        for number, frame in enumerate(video.frames()):
            yield Shot(number_name(number), f"{video.path} at {float(frame.time):.2f} s", frame)

    pairs, zero = max(video.count - 1, 0), opening[0].time if video.start else Fraction(0)
    return Footage(video.path, [video.path], [clip], pairs, video=video, zero=zero)


def _of_folder(folder: Path, view: View) -> Footage:
    clips = data.clips(folder)
    files = list(itertools.chain(*clips))
    view = view.shared_by(files, models.MAX_PIXELS)
    names = [[str(path.relative_to(folder).with_suffix("")) for path in clip] for clip in clips]
    readers = [functools.partial(_images, view, *both) for both in zip(clips, names, strict=True)]
    of_pairs = [name for clip in names for name in clip[:-1]]
    return Footage(folder, files, readers, len(of_pairs), of_pairs, view=view)


def _images(view: View, paths: Sequence[Path], names: Iterable[str]) -> Iterator[Shot]:
    for number, (path, name) in enumerate(zip(paths, names, strict=True)):
        read = functools.partial(read_pixels, path, models.MAX_PIXELS, view)
        yield Shot(name, str(path), _still(number, read), len(paths) - number - 1)


def _pages(stack: Stack) -> Iterator[Shot]:
    for number, pixels in enumerate(stack.pages()):
        frame = _still(number, functools.partial(np.asarray, pixels))
        yield Shot(number_name(number), f"page {number + 1} of {stack.path}", frame)


def _still(number: int, read: Callable[[], np.ndarray]) -> Frame:
    return Frame(number / STILLS_PER_SECOND, 1 / STILLS_PER_SECOND, read)
