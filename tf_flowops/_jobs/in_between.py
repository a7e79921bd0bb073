"""Writes some footage again, with new frames between the given ones."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from tf_flowops import io, models
from tf_flowops._core.neighbours import with_neighbours
from tf_flowops._jobs import duplicates
from tf_flowops._jobs.clip_output import ClipOutput, Has, Made
from tf_flowops._jobs.footage import Footage, Shot
from tf_flowops._jobs.outputs import describe
from tf_flowops._jobs.streaming import Pair, results
from tf_flowops._jobs.timeline import Pace, Slot, Timeline
from tf_flowops.io.internal import Frame


def write_one_frame(
    footage: Footage,
    path: Path,
    time: float,
    cuts: bool,
    estimator: models.Estimator,
    progress: tqdm,
) -> int:
    """Writes the frame at `time`, from 0 to 1, between two images. Returns 1 at a scene cut."""

    def work(frames: Iterator[tuple[np.ndarray, object]], left: int) -> Iterator[models.InBetween]:
        return estimator.interpolate(
            ((pixels, [time]) for pixels, _ in frames), total=left, cuts=cuts
        )

    pair = Pair(*footage.clips[0]())
    ((_, _, made),) = results([pair], lambda _: False, work, progress)
    io.write_image(path, next(made.frames))
    return int(made.cut)


class _Plan(NamedTuple):
    slots: list[Slot]  # that are still to make
    dropped: int  # duplicates of the first frame
    is_finished: bool


@dataclasses.dataclass
class InBetweenJob:
    """After `run`, `cuts_met` and `dropped` count the scene cuts and the duplicates."""

    output: ClipOutput
    pace: Pace
    cuts: bool = True
    drop_duplicates: bool = False
    cuts_met: int = 0
    dropped: int = 0

    def run(self, estimator: models.Estimator, progress: tqdm) -> None:
        job = {"command": "interpolate", **describe(self.output.footage, estimator)}
        job |= {"--factor": self.pace.factor, "--to-fps": self.pace.to_fps, "--cuts": self.cuts}
        job["--drop-duplicates"] = self.drop_duplicates or None  # as in records that lack it
        self.output.write(lambda *given: self._frames(estimator, progress, *given), self.pace, job)

    def _frames(
        self, estimator: models.Estimator, progress: tqdm, timeline: Timeline, has: Has
    ) -> Made:
        last: Frame | None = None

        def pairs(shots: Iterator[Shot]) -> Iterator[Pair]:
            nonlocal last
            runs = duplicates.runs(shots) if self.drop_duplicates else ([shot] for shot in shots)
            for run, (second, *_) in itertools.pairwise(runs):
                last = second.frame
                slots = timeline.across([shot.frame.time for shot in (*run, second)])
                missing = [slot for slot in slots if not has(slot)]
                # A pair with no slot stays in the stream, which is quicker than breaking it.
                yield Pair(
                    run[0], second, _Plan(missing, len(run) - 1, bool(slots) and not missing)
                )

        def work(frames: Iterator[tuple[np.ndarray, Pair | None]], left: int) -> Iterator:
            wishes = ((pixels, *_wish(pair)) for pixels, pair in frames)
            return estimator.interpolate(wishes, total=left, cuts=self.cuts)

        for clip in self.output.footage.clips:
            planned = itertools.starmap(_kept_for_neighbours, with_neighbours(pairs(clip())))
            for pair, first, made in results(planned, lambda p: p.plan.is_finished, work, progress):
                self.cuts_met += made.cut
                self.dropped += pair.plan.dropped
                progress.update(pair.plan.dropped)
                for slot in pair.plan.slots:
                    yield slot, next(made.frames) if slot.share else first
            if last and (slots := [slot for slot in timeline.ending(last) if not has(slot)]):
                yield from zip(slots, itertools.repeat(last.read()))


def _kept_for_neighbours(before: Pair | None, pair: Pair, after: Pair | None) -> Pair:
    """A finished pair's flow still bends the paths of the pairs beside it."""
    is_needed = any(other.plan.slots for other in (before, after) if other)
    return pair._replace(plan=pair.plan._replace(is_finished=False)) if is_needed else pair


def _wish(pair: Pair | None) -> tuple[list[float], float]:
    if pair is None:
        return [], 0.0
    shares = [float(slot.share) for slot in pair.plan.slots if slot.share]
    return shares, float(pair.second.frame.time - pair.first.frame.time)
