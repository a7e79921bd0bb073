"""Writes some footage again, as a steady camera would have seen it."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from tqdm import tqdm

from tf_flowops import clips, models
from tf_flowops._core.background import ahead
from tf_flowops._core.fields import shrink_factor
from tf_flowops._core.files import write_atomically
from tf_flowops._core.neighbours import with_neighbours
from tf_flowops._engine import Job, current_device
from tf_flowops._jobs.clip_output import ClipOutput, Has, Made
from tf_flowops._jobs.footage import Shot
from tf_flowops._jobs.outputs import describe
from tf_flowops._jobs.streaming import Pair, results
from tf_flowops._jobs.timeline import Pace, Slot, Timeline
from tf_flowops.io.internal import TIFF_EXTENSIONS

Clip = Callable[[], Iterator[Shot]]

# The pixels at which the camera is followed. A fit to thousands of vectors needs few.
_TO_SMOOTH, _TO_LOCK = 2**18, 2**21
_LEAST_VISIBLE = 0.25  # of the first frame, for a dense flow to be believed
_STILL = models.Pose(np.eye(3), np.eye(3), fitted=True, cut=False)
_COLUMNS = "frame,shot,fitted,m00,m01,m02,m10,m11,m12,m20,m21,m22\n"


class Steadying(NamedTuple):
    """The options of the command."""

    motion: str
    lock: bool
    smooth: float
    max_zoom: float
    shrinks: bool  # whether large frames are followed at a smaller size


@dataclasses.dataclass
class StabilizeJob:
    """Reads each clip twice, since the zoom depends on the whole path.

    Attributes:
        poses: of every frame so far.
        zoom: the largest so far.
    """

    output: ClipOutput
    options: Steadying
    poses: list[models.Pose] = dataclasses.field(default_factory=list)
    zoom: float = 1.0

    def __post_init__(self) -> None:
        is_stack = self.output.path.suffix.lower() in TIFF_EXTENSIONS
        self._stack = self.output.footage.stack if is_stack else None

    def run(self, estimator: models.Estimator, progress: tqdm) -> None:
        job = {"command": "stabilize", **describe(self.output.footage, estimator)}
        job["--scale"] = None if self.options.shrinks else estimator.scale
        job |= {"--motion": self.options.motion, "--lock": self.options.lock}
        job |= {"--smooth": self.options.smooth, "--max-zoom": self.options.max_zoom}
        look = self._stack.stored_look if self._stack else None
        self.output.write(functools.partial(self._frames, estimator, progress), Pace(1), job, look)

    def write_transforms(self, path: Path) -> None:
        shots = itertools.accumulate(int(pose.cut) for pose in self.poses)
        rows = (
            [number, shot, int(pose.fitted), *(f"{value:.9g}" for value in pose.matrix.flat)]
            for number, (shot, pose) in enumerate(zip(shots, self.poses, strict=True))
        )
        lines = (",".join(map(str, row)) + "\n" for row in rows)
        write_atomically(path, "".join([_COLUMNS, *lines]).encode())

    def _frames(
        self, estimator: models.Estimator, progress: tqdm, timeline: Timeline, has: Has
    ) -> Made:
        footage, is_dense = self.output.footage, self.options.motion == "dense"
        follow = self._flows if is_dense else self._views
        ways = [follow(clip, estimator, progress) for clip in footage.clips]
        if not is_dense:
            progress.desc, progress.delay = "writing", 0  # or a quick bar would leave its line open
            progress.reset(len(self.poses) - len(ways))
        job = Job(current_device(), left=footage.pairs)

        def planned() -> Iterator[tuple[Slot, Callable[[], np.ndarray], np.ndarray]]:
            for clip, own in zip(footage.clips, ways, strict=True):
                shots = with_neighbours(shot.frame for shot in clip())
                stored = self._stack.stored() if self._stack else itertools.repeat(None)
                for way, (_, frame, after), numbers in zip(own, shots, stored, strict=False):
                    (slot,) = (
                        timeline.between(frame.time, after.time)
                        if after
                        else timeline.ending(frame)
                    )
                    if not has(slot):
                        yield slot, frame.read if numbers is None else numbers.view, way
                    progress.update(after is not None and not is_dense)

        def move(
            plan: tuple[Slot, Callable[[], np.ndarray], np.ndarray],
        ) -> tuple[Slot, np.ndarray]:
            slot, read, way = plan
            pixels = read()
            return slot, clips.moved(job, pixels, way, not self._stack and pixels.shape[-1] == 4)

        return ahead(move, planned())

    def _flows(
        self, clip: Clip, estimator: models.Estimator, progress: tqdm
    ) -> Iterator[np.ndarray]:
        """For each frame, the flow to it from the first."""

        def work(frames: Iterator[tuple[np.ndarray, Any]], left: int) -> Iterator[models.Track]:
            return estimator.track((pixels for pixels, _ in frames), total=left)

        self._begin_clip()
        yield (way := np.eye(3))
        for *_, track in results(_pairs(clip), lambda _: False, work, progress):
            is_fitted = bool(track.visible.mean() > _LEAST_VISIBLE)
            self.poses.append(_STILL._replace(fitted=is_fitted))
            yield (way := track.flow if is_fitted else way)

    def _views(self, clip: Clip, estimator: models.Estimator, progress: tqdm) -> np.ndarray:
        """For each frame, the matrix from the new frame's pixels to its own."""
        options, aspect = self.options, float(self.output.footage.look.pixel_aspect)

        def work(frames: Iterator[tuple[np.ndarray, Any]], left: int) -> Iterator[models.Pose]:
            seen = ahead(lambda both: self._shrunk(both[0], aspect), frames)
            return estimator.follow_camera(
                seen, motion=options.motion, lock=options.lock, total=left
            )

        start = len(self.poses)
        times: list[float] = []
        self._begin_clip()
        for pair, first, pose in results(_pairs(clip), lambda _: False, work, progress):
            times += [float(shot.frame.time) for shot in pair[bool(times) : 2]]
            size = first.shape[:2]
            self.poses.append(_enlarged(pose, self._seen_size(size, aspect), size))
        poses = self.poses[start:]
        if options.lock:
            return np.array([pose.matrix for pose in poses])
        # A frame that could not be fitted is no part of the path, and is moved as the one before.
        is_fitted, views = np.array([pose.fitted for pose in poses]), []
        fitted = np.flatnonzero(is_fitted)
        for shot in np.split(fitted, [n for n, k in enumerate(fitted) if n and poses[k].cut]):
            path = np.array([poses[number].step for number in shot]), np.take(times, shot)
            own, zoom = clips.steady_views(*path, size, options.smooth, options.max_zoom)
            views.append(own)
            self.zoom = max(self.zoom, zoom)
        return np.concatenate(views)[np.cumsum(is_fitted) - 1]

    def _begin_clip(self) -> None:
        self.poses.append(_STILL._replace(cut=bool(self.poses)))

    def _seen_size(self, size: tuple[int, ...], aspect: float) -> tuple[int, int]:
        """With square pixels, in which a camera's roll is a rotation."""
        most = _TO_LOCK if self.options.lock else _TO_SMOOTH
        factor = shrink_factor(size, most) if self.options.shrinks else 1
        return max(1, round(size[0] / factor)), max(1, round(size[1] * aspect / factor))

    def _shrunk(self, pixels: np.ndarray, aspect: float) -> np.ndarray:
        size = self._seen_size(pixels.shape[:2], aspect)
        if size == pixels.shape[:2]:
            return pixels
        return cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA)


def _pairs(clip: Clip) -> Iterator[Pair]:
    return itertools.starmap(Pair, itertools.pairwise(clip()))


def _enlarged(pose: models.Pose, seen: tuple[int, int], size: tuple[int, ...]) -> models.Pose:
    y, x = np.divide(size, seen)
    growth = np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
    matrix, step = (growth @ each @ np.linalg.inv(growth) for each in (pose.matrix, pose.step))
    return pose._replace(matrix=matrix / matrix[2, 2], step=step)
