"""The pairs of frames in two images, a folder or a video."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from tf_flowops import data, io


class NamedPair(NamedTuple):
    name: str  # the first frame's path below its folder without the extension, or its number
    first: np.ndarray
    second: np.ndarray


def read_pairs(source: Path, second: Path | None, outputs: list[Path]) -> Iterable[NamedPair]:
    """Checks the input at once, and reads it on demand. `outputs` will hold pictures."""
    if second is not None:
        return [NamedPair(source.stem, *data.Pair(source, second).read()[0])]
    if source.is_dir():
        for output in outputs:
            if output.resolve().is_relative_to(source.resolve()):
                raise ValueError(f"pictures in {output} would be mixed with the frames of {source}")
        return _from_folder(source)
    if source.suffix.lower() in io.IMAGE_EXTENSIONS:
        raise ValueError(f"{source} is one image: give a second one, or a folder or a video")
    if len(list(itertools.islice(io.read_video(source), 2))) < 2:
        raise ValueError(f"{source} has only one frame")
    frames = enumerate(itertools.pairwise(io.read_video(source)))
    return _shown((NamedPair(f"{number:06d}", *pair) for number, pair in frames), None)


def _from_folder(folder: Path) -> Iterator[NamedPair]:
    named: dict[str, data.Pair] = {}
    for pair in data.layouts.frames(folder):
        name = str(Path(pair.first).relative_to(folder).with_suffix(""))
        if named.setdefault(name, pair) is not pair:
            raise ValueError(f"{named[name].first} and {pair.first} differ only in extension")
    return _shown((NamedPair(name, *pair.read()[0]) for name, pair in named.items()), len(named))


def _shown(pairs: Iterator[NamedPair], total: int | None) -> Iterator[NamedPair]:
    with tqdm(pairs, total=total, unit="pair") as bar:
        yield from bar
