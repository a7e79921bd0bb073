"""Reading any file of several frames: a video, an animation or a TIFF stack."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ImageSequence

from tf_flowops._core.background import ahead
from tf_flowops._core.files import MAX_PIXELS, FileFormatError, PathLike, as_path
from tf_flowops.io._containers import pyav
from tf_flowops.io._images import is_animation, open_image
from tf_flowops.io._pixels import to_floats
from tf_flowops.io._read_video import Video
from tf_flowops.io._tiff import TIFF_EXTENSIONS, WHOLE, Stack, View

_MILLISECOND = Fraction(1, 1000)
_FRAMES_FOR_THE_RATE = 12


def read_video(
    path: PathLike,
    *,
    start: float = 0.0,
    end: float | None = None,
    skip_damaged: bool = False,
    channel: int | None = None,
    plane: int | None = None,
) -> Iterator[np.ndarray]:
    """Yields the frames of a video, an animation or a TIFF stack, as `read_image` gives them.

    Args:
        path: a local file.
        start, end: in seconds. Frames from `start` up to, but without, `end` are read.
        skip_damaged: where a video is cut off or damaged, warn and go on with the frames that can
            be decoded. Otherwise that is a `FileFormatError`, after the frames before it.
        channel, plane: which to read of a TIFF stack that has several, counted from 0.
    """
    view = View(channel, plane)
    yield from ahead(to_floats, read_video_pixels(as_path(path), start, end, skip_damaged, view))


def read_video_pixels(
    path: Path,
    start: float = 0.0,
    end: float | None = None,
    skip_damaged: bool = False,
    view: View = WHOLE,
) -> Iterator[np.ndarray]:
    """`read_video`, with the bits and channels that the file has."""
    view.check(path)
    if path.suffix.lower() in TIFF_EXTENSIONS:
        refuse_times(path, start, end)
        stack = Stack(path, view=view)
        if stack.count == 1:
            stack.only_page()  # which says so if the other pages are lost
            raise FileFormatError(f"{path}: a still image, not a video")
        yield from stack.pages()
    else:
        video = open_video(path, start, end, skip_damaged)
        yield from ahead(lambda frame: frame.read(), video.frames())


def refuse_times(path: Path, start: float, end: float | None) -> None:
    if start or end is not None:
        raise ValueError(f"a start and an end are for a video, but {path} has no times")


def open_video(
    path: Path,
    start: float = 0.0,
    end: float | None = None,
    skip_damaged: bool = False,
    max_pixels: int = MAX_PIXELS,
) -> Video:
    """Any clip whose frames have times."""
    kind = _AnimatedWebp if path.suffix.lower() == ".webp" and is_animation(path) else Video
    return kind(path, start, end, skip_damaged, max_pixels)


class _AnimatedWebp(Video):
    """Through Pillow, since FFmpeg 8 cannot decode it."""

    def _read_header(self) -> tuple[Fraction, Fraction]:
        # Only decoding tells a frame's duration.
        opening = itertools.islice(self._decode(0, 1), _FRAMES_FOR_THE_RATE)
        durations = [frame.duration * _MILLISECOND for _, frame in opening]
        self.rate = len(durations) / Fraction(sum(durations))
        with open_image(self.path, self._max_pixels) as image:
            return Fraction(0), getattr(image, "n_frames", 1) / self.rate

    def _decode(self, start: float, threads: int) -> Iterator[tuple[Fraction, Any]]:
        time = Fraction(0)
        with open_image(self.path, self._max_pixels) as image:
            for shown in ImageSequence.Iterator(image):
                layout = "rgba" if shown.has_transparency_data else "rgb24"
                frame = pyav().VideoFrame.from_ndarray(np.asarray(shown), layout)
                stated = shown.info["duration"]
                frame.duration = stated if stated > 10 else 100  # as browsers show it
                frame.time_base = _MILLISECOND
                yield time, frame
                time += frame.duration * _MILLISECOND
