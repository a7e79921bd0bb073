"""Takes the jumps out of the time stamps of a broadcast, or of recordings that were joined."""

import collections
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any

# FFmpeg's own limits, in seconds. A shorter gap is a pause or a loss of signal, and stays.
_LONGEST_GAP, _LONGEST_OVERLAP = 10, Fraction(1, 10)
_PACKETS_HELD, _FRAMES_AT_A_JOIN = 64, 3


def without_jumps(packets: Iterable[Any]) -> Iterator[Any]:
    """The packets of a file, moved so that picture and sound run on in step."""
    clock = _Clock()
    held: collections.deque[Any] = collections.deque()
    try:
        for packet in packets:
            held.append(packet)
            is_timed = packet.stream.type in ("video", "audio")
            if is_timed and clock.move(packet) and packet.is_keyframe:
                # A new recording counts its packets afresh, which FFmpeg takes for a loss.
                own = [other for other in held if other.stream_index == packet.stream_index]
                for other in own[-_FRAMES_AT_A_JOIN:]:
                    other.is_corrupt = False
            if len(held) > _PACKETS_HELD:
                yield held.popleft()
    except Exception:
        yield from held
        raise
    yield from held


class _Clock:
    def __init__(self) -> None:
        self._newest_shift = Fraction(0)
        # By the streams' indices, since each meets a jump at another place in the file.
        self._shifts: dict[int, Fraction] = {}
        self._reached: dict[int, Fraction] = {}

    def move(self, packet: Any) -> bool:
        """Returns whether the packet's stream jumps here."""
        index, tick = packet.stream_index, packet.time_base
        shift = before = self._shifts.get(index, self._newest_shift)
        if packet.dts is not None:
            time = packet.dts * tick
            if index in self._reached and not self._follows(index, time + shift, _LONGEST_OVERLAP):
                # Another stream may have met this jump, at a time that is a little off from ours.
                if shift == self._newest_shift or not self._follows(
                    index, time + self._newest_shift, 1
                ):
                    self._newest_shift = self._reached[index] - time
                shift = self._newest_shift
            self._shifts[index] = shift
            self._reached[index] = time + shift + (packet.duration or 0) * tick
            # A frame that is stored early may be shown after the jump. It follows the one before.
            if packet.pts is not None and (packet.pts - packet.dts) * tick > _LONGEST_GAP:
                packet.pts = None
            packet.dts += round(shift / tick)
        if packet.pts is not None:
            packet.pts += round(shift / tick)
        return shift != before

    def _follows(self, index: int, time: Fraction, overlap: Fraction | int) -> bool:
        return self._reached[index] - overlap <= time <= max(self._reached.values()) + _LONGEST_GAP
