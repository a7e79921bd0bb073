"""Writes some footage again, with new frames between the given ones."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from tqdm import tqdm

from tf_flowops import io, models
from tf_flowops._core.background import ahead
from tf_flowops._jobs.footage import Footage, number_name
from tf_flowops._jobs.outputs import Folder, check_targets, describe
from tf_flowops._jobs.streaming import Pair, results
from tf_flowops._jobs.timeline import Pace, Slot, Timeline
from tf_flowops.io.internal import (
    CLIP_EXTENSIONS,
    QUALITY,
    WRITABLE_EXTENSIONS,
    Frame,
    Sound,
    write_frames,
)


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


@dataclasses.dataclass
class InBetweenJob:
    """Making one checks the name of `output`, a video or a folder, and `run` does the rest."""

    footage: Footage
    output: Path
    pace: Pace
    cuts: bool = True
    quality: int = QUALITY
    overwrite: bool = False

    def __post_init__(self) -> None:
        suffix = self.output.suffix.lower()
        self._is_video, self._cuts_met = suffix in CLIP_EXTENSIONS, 0
        if not self._is_video and suffix[1:2].isalpha() and not self.output.is_dir():
            kinds = ", ".join([*WRITABLE_EXTENSIONS, *CLIP_EXTENSIONS])
            raise ValueError(f"{self.output} must be a folder, or end in {kinds}")
        check_targets([self.output], self.footage.files)

    def run(self, estimator: models.Estimator, progress: tqdm) -> int:
        """Returns how many scene cuts it met."""
        (self._write_video if self._is_video else self._write_folder)(estimator, progress)
        return self._cuts_met

    def _write_video(self, estimator: models.Estimator, progress: tqdm) -> None:
        video, zero = self.footage.video, self.footage.zero
        timeline = Timeline(self.pace, self.footage.rate, zero, is_timed=bool(video))
        frames = (
            Frame(slot.time, slot.duration, functools.partial(np.asarray, pixels))
            for slot, pixels in self._frames(estimator, timeline, lambda _: False, progress)
        )
        sound = Sound(video, zero, timeline.speed) if video else None
        write_frames(self.output, frames, timeline.rate, self.footage.look, self.quality, sound)

    def _write_folder(self, estimator: models.Estimator, progress: tqdm) -> None:
        job = {"command": "interpolate", **describe(self.footage, estimator)}
        job |= {"--factor": self.pace.factor, "--to-fps": self.pace.to_fps, "--cuts": self.cuts}
        folder = Folder(self.output, self.footage, job, None, [".png"], self.overwrite, True)

        def name(slot: Slot) -> str:
            return f"{number_name(slot.number)}.png"

        timeline = Timeline(self.pace, self.footage.rate, self.footage.zero, is_timed=False)
        frames = self._frames(estimator, timeline, lambda slot: folder.has(name(slot)), progress)
        with folder:
            for _ in ahead(
                lambda made: io.write_image(folder.claim(name(made[0])), made[1]), frames
            ):
                pass

    def _frames(
        self,
        estimator: models.Estimator,
        timeline: Timeline,
        has: Callable[[Slot], bool],
        progress: tqdm,
    ) -> Iterator[tuple[Slot, np.ndarray]]:
        """The result's frames in order, without the pairs whose frames it already `has`."""
        last: Frame | None = None

        def planned(shots: Iterator) -> Iterator[Pair]:
            nonlocal last
            for first, second in itertools.pairwise(shots):
                last = second.frame
                yield Pair(first, second, timeline.between(first.frame.time, last.time))

        def is_finished(pair: Pair) -> bool:
            # A pair with no frame to make stays in the stream, which is quicker than breaking it.
            return bool(pair.plan) and all(map(has, pair.plan))

        def work(frames: Iterator[tuple[np.ndarray, Pair | None]], left: int) -> Iterator:
            return estimator.interpolate(
                ((p, _shares(pair)) for p, pair in frames), total=left, cuts=self.cuts
            )

        for clip in self.footage.clips:
            for pair, first, made in results(planned(clip()), is_finished, work, progress):
                self._cuts_met += made.cut
                for slot in pair.plan:
                    yield slot, next(made.frames) if slot.share else first
            if last and (slots := [slot for slot in timeline.ending(last) if not has(slot)]):
                yield from zip(slots, itertools.repeat(last.read()))


def _shares(pair: Pair | None) -> list[float]:
    return [float(slot.share) for slot in pair.plan if slot.share] if pair else []
