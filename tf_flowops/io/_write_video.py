"""Writing videos that browsers play, atomically."""

import collections
import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tf_flowops._core.arguments import TensorLike, integer
from tf_flowops._core.background import WORKERS
from tf_flowops._core.files import PathLike, as_path, extension
from tf_flowops.io._colours import ToYuv
from tf_flowops.io._containers import pyav
from tf_flowops.io._frames import Frame, Look
from tf_flowops.io._muxer import Muxer, unnamed_until_whole
from tf_flowops.io._pixels import as_image, as_pixels
from tf_flowops.io._sound import Sound
from tf_flowops.io._tiff import TIFF_EXTENSIONS
from tf_flowops.io._write_tiff import write_stack

QUALITY = 75


class _Codec(NamedTuple):
    name: str
    options: dict[str, str]
    quantisers: tuple[int, int]  # at the worst quality and at the best
    quantiser_options: tuple[str, ...] = ("crf",)
    keeps_pixel_aspect: bool = False
    siting: str = "left"  # of a colour sample, among the pixels that share it


# Without B-frames, packets are in the order of time, and every container gets the durations right.
_H264 = _Codec("libx264", {"preset": "superfast", "bf": "0"}, (51, 8), keeps_pixel_aspect=True)
# For smooth pictures, such as those of flow, this takes a third less work and half the room.
_SMOOTH = {"preset": "ultrafast", "x264-params": "cabac=1:deblock=0,0"}
_VP9 = _Codec("libvpx-vp9", {"deadline": "realtime", "cpu-used": "6", "row-mt": "1"}, (63, 6))
_MOTION_JPEG = _Codec("mjpeg", {}, (12, 1), ("qmin", "qmax"), siting="center")
_CONTAINERS = {
    ".mp4": ("mp4", _H264, "aac"),
    ".mov": ("mov", _H264, "aac"),
    ".mkv": ("matroska", _H264, "aac"),
    ".webm": ("webm", _VP9, "libopus"),
    ".avi": ("avi", _MOTION_JPEG, "pcm_s16le"),
}
VIDEO_EXTENSIONS = tuple(_CONTAINERS)
"""The videos that `write_video` writes, in lower case and with the dot."""
CLIP_EXTENSIONS = (*VIDEO_EXTENSIONS, *TIFF_EXTENSIONS)

_COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")
_JPEG_COLOURS = {"colorspace": 5, "color_range": 2}  # BT.601, full range
_LEAST_TICKS_PER_SECOND = 30000


def write_video(
    path: PathLike, frames: Iterable[TensorLike], fps: float = 24.0, *, quality: int = QUALITY
) -> None:
    """Writes frames of one size, as `write_image` takes them, to a video, atomically.

    A side with an odd length gains a pixel, as the codecs require. A TIFF stack takes numbers of
    any type and range, and keeps them as they are.

    Args:
        path: an .mp4, .mov or .mkv file for H.264, .webm for VP9, .avi for Motion JPEG, or .tif.
        frames: any iterable, which is drawn one frame at a time.
        fps: frames a second.
        quality: from 1, for the smallest file, to 100.
    """
    if not 0.01 <= fps <= 10**5:
        raise ValueError(f"fps must be from 0.01 to 100000, got {fps}")
    path = as_path(path)
    checked = _as_page if path.suffix.lower() in TIFF_EXTENSIONS else as_pixels
    rate = Fraction(float(fps)).limit_denominator(1001)
    # A copy, since the caller may draw the next frame in the same array.
    copies = (checked(frame, "a frame").copy() for frame in frames)
    timed = (
        Frame(number / rate, 1 / rate, functools.partial(np.asarray, pixels))
        for number, pixels in enumerate(copies)
    )
    write_frames(path, timed, rate, Look(), quality)


def _as_page(frame: TensorLike, name: str) -> np.ndarray:
    page = as_image(frame, name)
    return page if page.dtype.kind in "uif" else as_pixels(page, name)


def write_frames(
    path: Path,
    frames: Iterable[Frame],
    rate: Fraction,
    look: Look,
    quality: int = QUALITY,
    sound: Sound | None = None,
    is_smooth: bool = False,
) -> None:
    """Writes each frame at its own time. Other threads read, convert and encode the frames.

    A TIFF stack has no times and no sound, and its frames may hold numbers of any type.
    """
    suffix = extension(path, CLIP_EXTENSIONS, "a video to write")
    integer("quality", quality, 1, 100)
    frames = _at_least_one(path, frames)
    if suffix in TIFF_EXTENSIONS:
        write_stack(path, (frame.read() for frame in frames), look.stack)
        return
    kind, codec, sound_encoder = _CONTAINERS[suffix]
    if is_smooth and codec is _H264:
        codec = codec._replace(options=codec.options | _SMOOTH)
    with unnamed_until_whole(path) as file, contextlib.ExitStack() as stack:
        muxer, first = Muxer(path, file, kind), next(frames)
        encoder = _Encoder(muxer, codec, first.read().shape[:2], rate, look, quality)
        if sound:
            encoder.sound = stack.enter_context(sound.added_to(muxer.container, sound_encoder))
        # Not `ahead`, since a caller's frames may have to be drawn on its own thread, as by OpenGL.
        with ThreadPoolExecutor(WORKERS) as in_parallel, ThreadPoolExecutor(1) as in_order:
            unfinished: collections.deque[Future[None]] = collections.deque()
            for frame in itertools.chain([first], frames):
                conversion = in_parallel.submit(encoder.convert, frame)
                unfinished.append(in_order.submit(encoder.encode, frame, conversion))
                if len(unfinished) > WORKERS + 1:
                    unfinished.popleft().result()
            for step in unfinished:
                step.result()
            in_order.submit(encoder.finish).result()


def _at_least_one(path: Path, frames: Iterable[Frame]) -> Iterator[Frame]:
    frame = None
    for frame in frames:
        yield frame
    if frame is None:
        raise ValueError(f"there is no frame to write to {path}")


class _Encoder:
    """The video stream of an output, with the sound's packets interleaved."""

    def __init__(
        self,
        muxer: Muxer,
        codec: _Codec,
        size: tuple[int, ...],
        rate: Fraction,
        look: Look,
        quality: int,
    ) -> None:
        self.sound: Iterator[Any] = iter(())
        self._path, self._muxer, self._size = muxer.path, muxer, size
        self._sound_time, self._last_tick = -math.inf, -1
        self._durations: dict[int, int] = {}
        rate = rate.limit_denominator(10**4)
        # Frames at a steady rate fall on ticks exactly. AVI stores a chunk for every tick.
        ticks = rate.numerator * math.ceil(_LEAST_TICKS_PER_SECOND / rate.numerator)
        self._tick = 1 / rate if codec is _MOTION_JPEG else Fraction(1, ticks)
        worst, best = codec.quantisers
        quantiser = str(round(worst + (best - worst) * quality / 100))
        options = codec.options | dict.fromkeys(codec.quantiser_options, quantiser)
        options["chroma_sample_location"] = codec.siting
        self._stream = muxer.container.add_stream(codec.name, rate, options, time_base=self._tick)

        context = self._stream.codec_context
        context.thread_type = "AUTO"
        height, width = (side + side % 2 for side in size)
        if not codec.keeps_pixel_aspect:  # so the picture is stretched to square pixels
            width = 2 * round(width * look.pixel_aspect / 2)
        elif look.pixel_aspect != 1:
            context.sample_aspect_ratio = look.pixel_aspect
        context.height, context.width = height, width
        tags = {name: getattr(look, name) for name in _COLOUR_TAGS}
        for name, value in (tags | _JPEG_COLOURS if codec is _MOTION_JPEG else tags).items():
            setattr(context, name, value)
        self._to_yuv = ToYuv(context, codec.siting)

    def convert(self, frame: Frame) -> Any:
        pixels = frame.read()
        if pixels.shape[:2] != self._size:
            raise ValueError(
                f"{self._path} cannot hold frames of different sizes: got {pixels.shape[1]}x"
                f"{pixels.shape[0]} after {self._size[1]}x{self._size[0]}"
            )
        if any(side % 2 for side in self._size):
            pixels = np.pad(pixels, [*((0, side % 2) for side in self._size), (0, 0)], "edge")
        return self._to_yuv(pixels)

    def encode(self, frame: Frame, conversion: Future[Any]) -> None:
        converted = conversion.result()
        self._last_tick = tick = max(round(frame.time / self._tick), self._last_tick + 1)
        self._durations[tick] = max(round((frame.time + frame.duration) / self._tick) - tick, 1)
        converted.pts, converted.time_base = tick, self._tick
        self._mux(converted)

    def finish(self) -> None:
        self._mux(None)
        self._mux_sound(math.inf)
        self._muxer.close()

    def _mux(self, converted: Any) -> None:
        try:
            packets = self._stream.encode(converted)
        except pyav().FFmpegError as error:
            size = f"{self._stream.codec_context.width}x{self._stream.codec_context.height}"
            raise ValueError(f"{self._path}: cannot encode {size} pixels: {error}") from error
        for packet in packets:
            packet.duration = self._durations.pop(packet.pts)
            self._mux_sound(packet.pts * self._tick)
            self._muxer.mux(packet)

    def _mux_sound(self, until: float) -> None:
        while self._sound_time < until and (packet := next(self.sound, None)) is not None:
            self._sound_time = packet.pts * packet.time_base
            self._muxer.mux(packet)
