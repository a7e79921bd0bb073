"""Decodes a video on all cores, and tells damage exactly as one thread would.

FFmpeg's frame threads report errors late, and at the end of a stream not at all. So they run only
until the first doubt. One thread then starts again a little earlier, and goes on from there.
"""

import collections
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from fractions import Fraction
from typing import Any

from tf_flowops.io._containers import origin, packets, pyav

THREADS = min(12, len(os.sched_getaffinity(0)))
# Besides those whose frames stand alone. Older codecs are quick, and their threads miss damage.
_SAFE_WITH_THREADS = ("h264", "hevc", "vp9", "libdav1d", "ffv1")
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own leave alpha out
_DEEPEST_REORDERING = 16
_IN_DECODER = 128  # no decoder holds a frame back for as many packets


class _DoubtError(Exception):
    """Several threads met something that may be damage."""


class Decoder:
    """Iterates over (time, frame). The frame is None where one is lost, and the time if unknown.

    Args:
        opened: gives the video stream of a new container, at the place to start from.
    """

    def __init__(self, opened: Callable[[], AbstractContextManager[Any]], threads: int) -> None:
        self._opened, self._threads = opened, threads
        # Packets are known by their numbers, since not every container gives them times.
        self._packets_seen = 0
        self._keys: collections.deque[int] = collections.deque(maxlen=_IN_DECODER)
        self._stamps: dict[int, int | None] = {}
        # AVI has no times of showing: its frames come out at the times of its packets in turn.
        self._stamps_in_turn: collections.deque[int] = collections.deque()

    def __iter__(self) -> Iterator[tuple[Fraction | None, Any]]:
        last = None  # the number of the last frame that was given
        with self._opened() as stream:
            zero = origin(stream.container)
            try:
                for frame in self._frames(stream, self._threads):
                    last = frame and frame.pts
                    yield self._time(frame, stream.time_base, zero), frame
                return
            except _DoubtError:
                pass
        with self._opened() as stream:
            for frame in self._frames_after(stream, last):
                yield self._time(frame, stream.time_base, zero), frame

    def _frames_after(self, stream: Any, last: int | None) -> Iterator[Any]:
        if last is None:
            yield from self._frames(stream, 1)
            return
        # A frame may be made from those before its key frame, so go back by two.
        keys = [0, 0, *(key for key in self._keys if key <= last)]
        frames = self._frames(stream, 1, first=keys[-2])
        is_met = any(frame and frame.pts == last for frame in frames)
        yield from frames if is_met else [None]

    def _frames(self, stream: Any, threads: int, first: int = 0) -> Iterator[Any]:
        """From the packet with the number `first` on. Each frame's `pts` is its packet's number."""
        decoder = _decoder(stream, threads)
        threads = decoder.thread_count
        owed: set[int] = set()
        first_key = None  # a recording may begin between key frames, which is no damage
        packet = None
        for number, packet in enumerate(packets(stream.container, stream)):
            if number < first:
                continue
            if packet is None:
                frames: list[Any] = [None]
            else:
                self._note(number, packet)
                if first_key is None and packet.is_keyframe:
                    first_key = number
                if first_key is not None and not packet.is_discard:
                    owed.add(number)
                frames = _decode(decoder, packet)
                # An error is that of the packet which the oldest thread had.
                if first_key is None or 0 < first_key > number - threads + 1:
                    frames = list(filter(None, frames))
            owed -= {number - _IN_DECODER, *(frame.pts for frame in frames if frame)}
            yield from _checked(frames, threads)
        frames = _last_frames(decoder, packet)
        if threads > 1 and owed - {frame.pts for frame in frames if frame}:
            raise _DoubtError
        yield from _checked(frames, threads)

    def _note(self, number: int, packet: Any) -> None:
        if number >= self._packets_seen:
            self._packets_seen = number + 1
            self._stamps[number] = packet.pts
            self._stamps.pop(number - _IN_DECODER, None)
            if packet.is_keyframe:
                self._keys.append(number)
            if self._keys and packet.stream.container.format.name == "avi":
                self._stamps_in_turn.append(packet.dts)
        packet.pts = number

    def _time(self, frame: Any, tick: Fraction, zero: Fraction) -> Fraction | None:
        if frame is None:
            return None
        frame.time_base = tick
        in_turn = self._stamps_in_turn
        stamp = in_turn.popleft() if in_turn else self._stamps.get(frame.pts)
        return None if stamp is None else stamp * tick - zero


def _decoder(stream: Any, threads: int) -> Any:
    decoder = stream.codec_context
    tags = {name.lower(): value for name, value in stream.metadata.items()}
    if tags.get("alpha_mode") == "1" and decoder.name in _ALPHA_DECODERS:
        decoder = pyav().CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
        for tag in ("colorspace", "color_range", "color_primaries", "color_trc"):
            setattr(decoder, tag, getattr(stream.codec_context, tag))
    is_safe = decoder.name in _SAFE_WITH_THREADS or decoder.codec.intra_only
    decoder.thread_type, decoder.thread_count = "FRAME", threads if is_safe else 1
    if threads > 1 and decoder.name == "h264" and decoder.reorder_depth:
        # One thread may hand out a frame that another has yet to mark as damaged, unless it waits.
        decoder.reorder_depth = min(decoder.reorder_depth + threads, _DEEPEST_REORDERING)
    return decoder


def _decode(decoder: Any, packet: Any) -> list[Any]:
    try:
        return list(decoder.decode(packet))
    except pyav().FFmpegError:
        return [None]


def _last_frames(decoder: Any, last_packet: Any) -> list[Any]:
    """Those that the decoder still holds."""
    frames = []
    if decoder.name == "h264" and last_packet is not None:
        # For the same reason, packets that are skipped first bring every thread to its end.
        decoder.skip_frame = "ALL"
        for _ in range(decoder.thread_count - 1):
            frames += _decode(decoder, last_packet)
    return frames + _decode(decoder, None)


def _checked(frames: list[Any], threads: int) -> list[Any]:
    if threads > 1 and any(frame is None or frame.is_corrupt for frame in frames):
        raise _DoubtError
    return frames
