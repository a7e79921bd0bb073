"""Reading videos: upright frames at their own times, and an error where some are lost."""

import collections
import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from tf_flowops._core.files import MAX_PIXELS, FileFormatError, check_size
from tf_flowops.io import _decoder
from tf_flowops.io._colours import check_matrix, is_yuv, to_pixels
from tf_flowops.io._containers import (
    can_seek,
    cropping,
    frame_rate,
    open_container,
    pyav,
    seek,
    span,
)
from tf_flowops.io._filters import Chain
from tf_flowops.io._frames import Frame, Look
from tf_flowops.io._pixels import Turn

_ROUNDING = Fraction(1, 2000)  # Matroska rounds times to milliseconds
_REORDERING = 1  # seconds by which a key frame may be shown later than its index says


class Video:
    """The part of a video file from `start` to `end`.

    Attributes:
        rate: the average number of frames a second.
        seconds, count: the part's length and its frames as the header suggests them, or 0.
    """

    can_seek = has_sound = False
    _cropping: tuple[int, ...] = (0, 0, 0, 0)
    _pixel_aspect = Fraction(1)

    def __init__(
        self,
        path: Path,
        start: float = 0.0,
        end: float | None = None,
        skip_damaged: bool = False,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self.path, self.start, self.skip_damaged = path, start, skip_damaged
        self.end = math.inf if end is None else end
        if not 0 <= start < self.end:
            raise ValueError(f"start must be at least 0 and before end, got {start} and {end}")
        self.is_part, self._max_pixels = bool(start) or end is not None, max_pixels
        self._look: Look | None = None
        begins, ends = self._read_header()
        self._begins = max(float(begins), start)
        self.seconds = max(0.0, min(float(ends), self.end) - self._begins)
        self.count = round(self.seconds * self.rate)

    def _read_header(self) -> tuple[Fraction, Fraction]:
        """Returns the seconds at which the frames begin and end."""
        with open_container(self.path) as container:
            stream = self._stream(container)
            self.can_seek, self.has_sound = can_seek(container), bool(container.streams.audio)
            self.rate, self._cropping = frame_rate(stream), cropping(stream)
            self._pixel_aspect = Fraction(stream.sample_aspect_ratio or 1)
            return span(stream)

    @property
    def look(self) -> Look:
        """That of the upright frames. Only a decoded frame tells it."""
        return self._look or self._look_of(next(frame for _, frame in self._decode(0, 1) if frame))

    def _look_of(self, frame: Any) -> Look:
        check_matrix(self.path, frame)
        aspect = 1 / self._pixel_aspect if _turn(frame).transpose else self._pixel_aspect
        tags = frame.colorspace, frame.color_range, frame.color_primaries, frame.color_trc
        self._look = Look(aspect, *tags) if is_yuv(frame.format) else Look(aspect)
        return self._look

    def frames(self, later: float = 0.0) -> Iterator[Frame]:
        """The part's frames, without those of its first `later` seconds."""
        times: collections.deque[tuple[Fraction, Fraction]] = collections.deque()
        turn = None
        start = self._begins + later if later else self.start
        for frame in _deinterlaced(self._part(start, times)):
            turn = turn or _turn(frame)  # once, since in PyAV 17 asking keeps a frame in memory
            self._look = self._look or self._look_of(frame)
            yield Frame(*times.popleft(), functools.partial(self._pixels, frame, turn))

    def pair_near(self, later: float, most_frames: int) -> list[Frame]:
        """Two successive frames as a sample of the part, or none. Damage is passed over.

        One thread decodes up to `most_frames` from the key frame before `later` seconds towards it.
        """
        aim = self._begins + later
        pair: collections.deque[tuple[Fraction, Any]] = collections.deque(maxlen=2)
        decoded = self._decode(aim + _REORDERING, threads=1)
        begun = ((time, frame) for time, frame in decoded if time is None or time >= self.start)
        for time, frame in itertools.islice(begun, most_frames):
            if time is None or frame.is_corrupt:
                pair.clear()
            elif time < self.end:
                check_size(self.path, frame.height, frame.width, self._max_pixels)
                check_matrix(self.path, frame)
                pair.append((time, frame))
            if len(pair) == 2 and time is not None and time >= aim:
                break
        if len(pair) < 2:
            return []
        whole = _deinterlaced(frame for _, frame in pair)
        return [
            Frame(time, 1 / self.rate, functools.partial(self._pixels, frame, _turn(frame)))
            for (time, _), frame in zip(pair, whole, strict=True)
        ]

    def _part(
        self, start: float, times: collections.deque[tuple[Fraction, Fraction]]
    ) -> Iterator[Any]:
        """The decoded frames from `start` on. Adds the time and duration of each to `times`."""
        previous, reached = None, Fraction(0)
        lost_at: float | None = None
        for time, frame in self._decode(start, _decoder.THREADS):
            if lost_at is None and (frame is None or frame.is_corrupt):
                lost_at = max(float(reached), start)
            if frame is None:
                continue
            if time is None or (previous is not None and time <= previous):
                time = reached
            duration = frame.duration * frame.time_base if frame.duration else 1 / self.rate
            previous, reached = time, time + duration
            if start and time + _ROUNDING < start:
                if frame.key_frame and not frame.is_corrupt:
                    lost_at = None  # nothing after it depends on what was lost
                continue
            if lost_at is not None and lost_at < self.end:
                self.report_damage(lost_at)
            lost_at = None
            if time + _ROUNDING >= self.end:
                return
            check_size(self.path, frame.height, frame.width, self._max_pixels)
            check_matrix(self.path, frame)
            times.append((time, duration))
            yield frame
        if previous is None and not start:
            raise FileFormatError(f"{self.path}: cut off or damaged at 0 s, with no frame to read")
        if lost_at is not None:
            self.report_damage(lost_at)

    def report_damage(self, time: float) -> None:
        problem = f"{self.path}: cut off or damaged at {time:.2f} s"
        if not self.skip_damaged:
            raise FileFormatError(f"{problem}. To go on, use --skip-damaged or skip_damaged=True")
        warnings.warn(f"{problem}. Going on with what can be decoded", stacklevel=1)

    def _stream(self, container: Any) -> Any:
        stream = container.streams.best("video")
        is_cover = stream and stream.disposition & pyav().stream.Disposition.attached_pic
        if stream is None or is_cover or stream.codec_context is None:
            raise FileFormatError(f"{self.path}: holds no video that FFmpeg can decode")
        if stream.frames == 1 and (container.format.name == "gif" or not container.duration):
            raise FileFormatError(f"{self.path}: a still image, not a video")
        if (context := stream.codec_context).width:
            check_size(self.path, context.height, context.width, self._max_pixels)
        return stream

    def _decode(self, start: float, threads: int) -> Iterable[tuple[Fraction | None, Any]]:
        """From a key frame before `start` on."""

        @contextlib.contextmanager
        def opened() -> Iterator[Any]:
            with open_container(self.path) as container:
                stream = self._stream(container)
                seek(container, stream, start - _REORDERING)
                yield stream

        return _decoder.Decoder(opened, threads)

    def _pixels(self, frame: Any, turn: Turn) -> np.ndarray:
        top, bottom, left, right = self._cropping
        pixels = to_pixels(frame)
        if top + bottom < frame.height and left + right < frame.width:
            pixels = pixels[top : frame.height - bottom, left : frame.width - right]
        return turn(pixels)


def _deinterlaced(frames: Iterator[Any]) -> Iterator[Any]:
    """A whole frame for each, at the moment of its first field."""
    for frame in frames:
        if frame.interlaced_frame:
            bwdif = Chain(("bwdif", "mode=send_frame:deint=interlaced"))
            yield from bwdif(itertools.chain([frame], frames))
        else:
            yield frame


def _turn(frame: Any) -> Turn:
    """From the display matrix, which takes (x, y) to (a·x + c·y, b·x + d·y)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
    return Turn(True, c < 0, b < 0) if abs(b) > abs(a) else Turn(False, a < 0, d < 0)
