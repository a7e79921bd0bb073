"""Opens video files with PyAV, and notices what FFmpeg passes over in silence."""

import itertools
import re
import struct
import threading
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from types import ModuleType
from typing import Any

from tf_flowops._core.files import MAX_PIXELS, FileFormatError
from tf_flowops.extras import import_tool
from tf_flowops.io._clock import without_jumps

# FFmpeg would also render text, take an image for a video, and follow a playlist to other places.
_VIDEO_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,mxf,rm,dv,nut,ivf,gif,apng,yuv4mpegpipe,"
    "h264,hevc,m4v,mjpeg,obu,cine,ser"
)
_MOST_BYTES_BETWEEN_BLOCKS = 256
_ROUNDING = Fraction(1, 20)  # seconds by which a stated duration may be off
_PACKETS_FOR_THE_LENGTH = 400
_LOG_LOCK = threading.Lock()


def pyav() -> ModuleType:
    return import_tool("av", "Video")


def open_container(path: Path) -> Any:
    """The local file `path`, whatever its name suggests."""
    av = pyav()
    path.open("rb").close()  # for the system's own words on a file that cannot be opened
    # A title need not be UTF-8. PyAV 19, which needs Python 3.12, allows that without being asked.
    any_title = {"metadata_errors": "replace"} if int(av.__version__.split(".")[0]) < 19 else {}
    try:
        return av.open(
            f"file:{path.absolute()}",
            options={"max_pixels": str(MAX_PIXELS)},
            container_options={"protocol_whitelist": "file", "format_whitelist": _VIDEO_FORMATS},
            **any_title,
        )
    except av.FFmpegError as error:
        raise FileFormatError(f"{path}: not a video, or one that has lost its header") from error


def origin(container: Any) -> Fraction:
    """The time stamp, in seconds, that a player shows as 0."""
    return Fraction(container.start_time or 0, 10**6)


def frame_rate(stream: Any) -> Fraction:
    """The average number of frames a second, or FFmpeg's guess where the header cannot know it."""
    average, guess, kind = stream.average_rate, stream.guessed_rate, stream.container.format
    if kind.flags & pyav().format.Flags.no_timestamps.value or not average:
        return Fraction(guess or 25)
    # MP4 counts its frames. DV and AVI may state the rate of their clock.
    is_too_high = guess and average > 1.5 * guess and not kind.name.startswith("mov")
    return Fraction(guess if is_too_high else average)


def span(stream: Any) -> tuple[Fraction, Fraction]:
    """The seconds at which a stream seems to begin and end. The end may be 0. Reads packets."""
    container = stream.container
    zero = origin(container)
    begins = (
        Fraction(0) if stream.start_time is None else stream.start_time * stream.time_base - zero
    )
    if stream.duration and _may_jump(container):
        return begins, begins + _plausible_length(stream)
    if stream.duration:
        return begins, begins + stream.duration * stream.time_base
    whole = Fraction(container.duration or 0, 10**6)
    counts_from_0 = container.format.name.startswith(("matroska", "nut", "asf")) and whole > zero
    return begins, whole - zero if counts_from_0 else whole


def _plausible_length(stream: Any) -> Fraction:
    """FFmpeg takes it from the last time stamp, jumps and all, so check it by the bit rate."""
    container, stated = stream.container, stream.duration * stream.time_base
    opening = list(itertools.islice(_until_lost(container), _PACKETS_FOR_THE_LENGTH))
    own = [p for p in opening if p and p.stream_index == stream.index and p.pts is not None]
    if not own:
        return Fraction(stated)
    ticks = max(p.pts + (p.duration or 0) for p in own) - min(p.pts for p in own)
    length = Fraction(ticks * stream.time_base)
    if len(opening) == _PACKETS_FOR_THE_LENGTH:
        length *= Fraction(container.size, max(packet.pos or 1 for packet in own))
        return Fraction(stated) if length / 4 < stated < 4 * length else length
    return length


def _may_jump(container: Any) -> bool:
    return bool(container.format.flags & pyav().format.Flags.ts_discont.value)


def cropping(stream: Any) -> tuple[int, ...]:
    """The pixels that the container hides at the top, the bottom, the left and the right."""
    if hasattr(stream.codec_context, "coded_side_data"):
        sides = stream.codec_context.coded_side_data.get("frame_cropping", bytes(16))
        return struct.unpack("<4I", sides)
    # Before version 19, PyAV tells this only through FFmpeg's log.
    log = pyav().logging
    with _LOG_LOCK:
        level = log.get_level()
        log.set_level(log.INFO)
        try:
            with log.Capture(local=False):  # keeps other threads' lines off the terminal
                text = stream.container.dumps_format()
        finally:
            log.set_level(level)
    own = text.partition(f"\n  Stream #0:{stream.index}")[2].partition("\n  Stream #")[0]
    found = re.search(r"^ +Frame Cropping: (\d+)/(\d+)/(\d+)/(\d+)$", own, re.MULTILINE)
    left, right, top, bottom = map(int, found.groups()) if found else (0, 0, 0, 0)
    return top, bottom, left, right


def can_seek(container: Any) -> bool:
    """Only these formats have an index that makes it exact."""
    return bool(container.format.name.startswith(("mov", "matroska")))


def seek(container: Any, stream: Any, time: Fraction | float) -> None:
    """Goes to a key frame before `time`, if the container `can_seek`."""
    if time > 0 and can_seek(container):
        container.seek(int((origin(container) + time) / stream.time_base), stream=stream)


def demux(container: Any) -> Iterator[Any]:
    """The packets of all streams, on a clock that does not jump."""
    return without_jumps(container.demux()) if _may_jump(container) else container.demux()


def packets(container: Any, stream: Any) -> Iterator[Any]:
    """The packets of a video stream, with None at each place where some are missing."""
    is_matroska = container.format.name.startswith("matroska")
    reached = Fraction(0)  # by any stream, in seconds
    next_byte = newest = None
    longest_step, skipped_bytes = 0, False
    for packet in _until_lost(container):
        if packet is None:
            yield None
            break
        if packet.pts is not None:
            reached = max(reached, (packet.pts + (packet.duration or 0)) * packet.time_base)
        if is_matroska and packet.pos is not None:
            position = max(packet.pos, next_byte or 0)
            skipped_bytes |= position - (next_byte or position) > _MOST_BYTES_BETWEEN_BLOCKS
            next_byte = position + packet.size
        if packet.stream_index != stream.index or not packet.size:
            continue
        if packet.pts is not None:
            step = 0 if newest is None else packet.pts - newest
            # Matroska's reader jumps over damage to the next cluster, as if the camera had paused.
            if skipped_bytes and step > 1.5 * (packet.duration or 0):
                yield None
            newest = packet.pts if newest is None else max(newest, packet.pts)
            longest_step, skipped_bytes = max(longest_step, step), False
        yield None if packet.is_corrupt else packet
    if _ends_early(container, stream, reached, newest or 0, longest_step * stream.time_base):
        yield None


def _until_lost(container: Any) -> Iterator[Any]:
    try:
        yield from demux(container)
    except pyav().FFmpegError:
        yield None


def _ends_early(
    container: Any, stream: Any, reached: Fraction, newest: int, longest_step: Fraction
) -> bool:
    """Whether the header promises more than the packets gave."""
    kind = container.format.name
    if kind.startswith("mov") and (entries := len(stream.index_entries)):
        last = stream.index_entries[entries - 1]
        return bool(last.pos + last.size > container.size)
    if kind == "avi":  # its header counts steps of time
        return (stream.frames - newest) * stream.time_base > 1.5 * longest_step > 0
    if kind.startswith(("matroska", "flv")):
        # The last frame need not say how long it lasts.
        return Fraction(container.duration or 0, 10**6) - reached > max(longest_step, _ROUNDING)
    return False
