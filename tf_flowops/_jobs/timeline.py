"""When the frames of a new clip are shown, and where they lie among the given ones."""

import itertools
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from tf_flowops.io.internal import Frame

_ROUNDING = Fraction(1, 2000)  # Matroska rounds times to milliseconds


class Pace(NamedTuple):
    """How many frames to make, and how fast to show them.

    Attributes:
        factor: the frames for each given one, unless `to_fps` is given.
        to_fps: the frames for each second of the source.
        fps: the rate of showing, if the duration is not to be kept.
    """

    factor: int = 2
    to_fps: float | None = None
    fps: float | None = None


class Slot(NamedTuple):
    """A frame of the result."""

    number: int
    time: Fraction
    duration: Fraction
    share: Fraction  # of the way from a given frame to the next. At 0 it is the given frame


class Timeline:
    """Hands out the result's frames in order, for a source of `rate` whose time starts at `zero`.

    Attributes:
        rate: of the result.
        speed: of the result beside the source.
    """

    def __init__(self, pace: Pace, rate: Fraction, zero: Fraction, is_timed: bool) -> None:
        self._pace, self._zero, self._is_timed = pace, zero, is_timed
        self._made_rate = _exactly(pace.to_fps) if pace.to_fps else pace.factor * rate
        self.rate = _exactly(pace.fps) if pace.fps else self._made_rate
        self.speed = self.rate / self._made_rate
        self._count = 0
        self._next: Fraction | None = None  # for `to_fps`, in the time of the source's clip

    def between(self, start: Fraction, end: Fraction) -> list[Slot]:
        """From the given frame at `start` up to, but without, the one at `end`."""
        span = end - start
        if not self._pace.to_fps:
            step = span / self._pace.factor
            times = [start + index * step for index in range(self._pace.factor)]
            return [self._slot(time, step, (time - start) / span) for time in times]
        slots, step, slack = [], 1 / self._made_rate, min(_ROUNDING, span / 20)
        time = start if self._next is None else self._next
        while time < end - slack:
            share = (time - start) / span if time > start + slack else Fraction(0)
            slots.append(self._slot(time, step, share))
            time += step
        self._next = time
        return slots

    def across(self, times: Sequence[Fraction]) -> list[Slot]:
        """The slots `between` these given frames, with shares of the way from first to last."""
        span = times[-1] - times[0]
        return [
            slot._replace(share=(start - times[0] + slot.share * (end - start)) / span)
            for start, end in itertools.pairwise(times)
            for slot in self.between(start, end)
        ]

    def ending(self, last: Frame) -> list[Slot]:
        """The frames that show a clip's last one. A video's is held, to keep the duration."""
        if self._is_timed:
            slots = self.between(last.time, last.time + last.duration)
        else:
            slots = [self._slot(last.time, 1 / self._made_rate, Fraction(0))]
        self._next = None
        return slots

    def _slot(self, time: Fraction, duration: Fraction, share: Fraction) -> Slot:
        number, self._count = self._count, self._count + 1
        shown = (time - self._zero) / self.speed if self._is_timed else number / self.rate
        return Slot(number, shown, duration / self.speed, share)


def _exactly(fps: float) -> Fraction:
    """23.976, 29.97 and 59.94 stand for rates such as 30000/1001."""
    whole = round(fps * 1.001)
    if fps % 1 and whole % 6 == 0 and abs(fps * 1.001 - whole) < 0.005:
        return Fraction(1000 * whole, 1001)
    return Fraction(fps).limit_denominator(1001)
