"""Writes the flow of some footage, and what comes with it."""

import collections
import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tf_flowops import clips, io, models
from tf_flowops._contract import require_uncertainty
from tf_flowops._core.background import Ahead
from tf_flowops._core.files import extension
from tf_flowops._jobs.colour_scale import colour_scale
from tf_flowops._jobs.footage import Footage
from tf_flowops._jobs.outputs import Folder, check_targets, describe
from tf_flowops._jobs.streaming import Pair, results
from tf_flowops.io.internal import (
    QUALITY,
    WRITABLE_EXTENSIONS,
    Frame,
    Look,
    Sound,
    to_8_bits,
    to_rgb,
    write_array,
    write_frames,
)


class _Kind(NamedTuple):
    description: str
    extensions: tuple[str, ...]
    ending: str  # of its files in a clip's folder
    write: Callable[[Path, np.ndarray], None]


def _write_disparity(path: Path, flow: np.ndarray) -> None:
    io.write_disparity(path, -np.asarray(flow)[..., 0])


# By the fields of `models.PairFlow`, but for the disparity, which is written from `forward`.
_KINDS = {
    "forward": _Kind("a flow file", io.FLOW_EXTENSIONS, ".{}", io.write_flow),
    "backward": _Kind("a flow file", io.FLOW_EXTENSIONS, "_backward.{}", io.write_flow),
    "occluded": _Kind("a mask", (".png",), "_occlusion.png", io.write_image),
    "uncertainty": _Kind("an uncertainty", (".npy",), "_uncertainty.npy", write_array),
    "disparity": _Kind("a disparity map", (".pfm",), "_disparity.pfm", _write_disparity),
    "picture": _Kind("a picture", WRITABLE_EXTENSIONS, ".png", io.write_image),
}
_FILE_EXTENSIONS = (*io.FLOW_EXTENSIONS, *io.IMAGE_EXTENSIONS, ".gif", ".m4v", ".mpg", ".wmv")


class _Made(NamedTuple):
    pair: Pair
    first: np.ndarray
    result: models.PairFlow
    start: Fraction  # of its clip, in a video of all clips


@dataclasses.dataclass
class FlowJob:
    """Making one checks the outputs' names, and `run` does the rest.

    Attributes:
        outputs: by the fields of `models.PairFlow`, a file for two images or a folder for a clip.
            A clip's "picture" may be a video.
        beside: whether a picture has the first frame on its left.
    """

    footage: Footage
    outputs: dict[str, Path]
    flow_format: str = "flo"
    max_magnitude: float | None = None
    beside: bool = False
    quality: int = QUALITY
    overwrite: bool = False

    def __post_init__(self) -> None:
        self._files, self._video = dict(self.outputs), None
        picture = self.outputs.get("picture")
        if not self.footage.is_pair and picture and _names_a_video(picture):
            self._video = self._files.pop("picture")
        for kind, path in self._files.items():
            if self.footage.is_pair:
                extension(path, _KINDS[kind].extensions, _KINDS[kind].description)
            elif _names_a_video(path):
                raise ValueError(f"{path} names a video, which only --picture can write")
            elif path.suffix.lower() in _FILE_EXTENSIONS and not path.is_dir():
                raise ValueError(f"{path} names one file, which needs two images to estimate from")
        named = [
            path if self.footage.is_pair else path / f"NAME{self._ending(kind)}"
            for kind, path in self._files.items()
        ]
        check_targets([*named, self._video], self.footage.files)

    def run(self, estimator: models.Estimator, progress: tqdm) -> float | None:
        """Returns the pictures' colour scale, if they share one."""
        if "uncertainty" in self.outputs:
            require_uncertainty(estimator.model)
        folders = {} if self.footage.is_pair else self._folders(estimator)
        stream = functools.partial(
            estimator.stream,
            backward=bool({"backward", "occluded"} & set(self.outputs)),
            uncertainty="uncertainty" in self.outputs,
            total=self.footage.pairs,
        )
        rim = self.max_magnitude
        if self._video and rim is None:
            with ThreadPoolExecutor(1) as meanwhile:
                meanwhile.submit(clips.prepare_pictures)
                rim = colour_scale(self.footage, estimator, stream)
        with contextlib.ExitStack() as stack:
            for folder in folders.values():
                stack.enter_context(folder)
            made = self._results(stream, folders, rim, progress)
            if self._files:
                write = functools.partial(self._write_files, folders)
                made = stack.enter_context(contextlib.closing(Ahead(write, made)))
            if self._video:
                self._write_video(self._video, map(self._as_frame, made))
            else:
                collections.deque(made, maxlen=0)
        return rim if "picture" in self.outputs else None

    def _ending(self, kind: str) -> str:
        return _KINDS[kind].ending.format(self.flow_format)

    def _folders(self, estimator: models.Estimator) -> dict[str, Folder]:
        """The folder of each kind of result. Kinds may share one."""
        job = {"command": "estimate", **describe(self.footage, estimator)}
        drawing = {"--max-magnitude": self.max_magnitude, "--beside": self.beside}
        sharing = collections.defaultdict(list)
        for kind, path in self._files.items():
            sharing[path.resolve()].append(kind)
        folders: dict[str, Folder] = {}
        for kinds in sharing.values():
            own = job | drawing if "picture" in kinds else job
            path, endings = self._files[kinds[0]], list(map(self._ending, kinds))
            folder = Folder(path, self.footage, own, self.footage.names, endings, self.overwrite)
            folders |= dict.fromkeys(kinds, folder)
        return folders

    def _results(
        self,
        stream: Callable[..., Iterator[models.PairFlow]],
        folders: dict[str, Folder],
        rim: float | None,
        progress: tqdm,
    ) -> Iterator[_Made]:
        def is_finished(pair: Pair) -> bool:
            return all(self._has(folders, pair, kind) for kind in self.outputs)

        def work(frames: Iterator[tuple[np.ndarray, Any]], left: int) -> Iterator[models.PairFlow]:
            return stream(
                (pixels for pixels, _ in frames),
                picture="picture" in self.outputs,
                max_magnitude=rim,
                flow=bool({"forward", "backward", "disparity"} & set(self.outputs)),
                total=left,
            )

        start = Fraction(0)  # of the clip, in the video
        for clip in self.footage.clips:
            pairs, end = itertools.starmap(Pair, itertools.pairwise(clip())), start
            for pair, first, result in results(pairs, is_finished, work, progress):
                yield _Made(pair, first, result, start)
                end = start + pair.second.frame.time
            start = end

    def _has(self, folders: dict[str, Folder], pair: Pair, kind: str) -> bool:
        return kind in folders and folders[kind].has(pair.first.name + self._ending(kind))

    def _write_files(self, folders: dict[str, Folder], made: _Made) -> _Made:
        for kind, path in self._files.items():
            if kind in folders:
                path = folders[kind].claim(made.pair.first.name + self._ending(kind))
            if not self._has(folders, made.pair, kind):
                field = "forward" if kind == "disparity" else kind
                array = self._picture(made) if kind == "picture" else getattr(made.result, field)
                _KINDS[kind].write(path, array)
        return made

    def _as_frame(self, made: _Made) -> Frame:
        time, end = (made.start + shot.frame.time for shot in made.pair[:2])
        return Frame(time, end - time, functools.partial(self._picture, made))

    def _picture(self, made: _Made) -> np.ndarray:
        picture = np.asarray(made.result.picture)
        return np.hstack([to_rgb(to_8_bits(made.first)), picture]) if self.beside else picture

    def _write_video(self, path: Path, pictures: Iterator[Frame]) -> None:
        video, look, sound, zero = self.footage.video, Look(), None, self.footage.zero
        if video:
            look = video.look if self.beside else Look(video.look.pixel_aspect)
            sound = Sound(video, zero) if self.beside else None
        frames = (picture._replace(time=picture.time - zero) for picture in pictures)
        write_frames(path, frames, self.footage.rate, look, self.quality, sound, not self.beside)


def _names_a_video(path: Path) -> bool:
    return path.suffix.lower() in io.VIDEO_EXTENSIONS
