"""Finds the frames that only repeat another, as in animation that is drawn on twos."""

import functools
from collections.abc import Iterable, Iterator

import cv2
import numpy as np

from tf_flowops._core.background import ahead
from tf_flowops._jobs.footage import Shot

_LONGEST_RUN = 4  # a picture that stands for more frames is meant to stand
_BLOCK = 8
# What a codec may change, as shares of the contrast: in any block, and on average.
_BLOCK_NOISE, _MEAN_NOISE = 0.04, 0.012


def runs(shots: Iterable[Shot]) -> Iterator[list[Shot]]:
    """Each frame with the duplicates after it. Those of a long hold, or at the end, stand alone."""
    run: list[Shot] = []
    picture, count = np.empty(0), 0
    for shot in ahead(_loaded, shots):
        if not _repeats(picture, pixels := shot.frame.read()):
            yield from [run] if run else []
            run, picture, count = [], pixels, 0
        run, count = [*run, shot], count + 1
        if count > _LONGEST_RUN:
            yield from ([held] for held in run)
            run = []
    yield from ([held] for held in run)


def _loaded(shot: Shot) -> Shot:
    read = functools.partial(np.asarray, shot.frame.read())
    return shot._replace(frame=shot.frame._replace(read=read))


def _repeats(picture: np.ndarray, pixels: np.ndarray) -> bool:
    if (picture.shape, picture.dtype) != (pixels.shape, pixels.dtype):
        return False
    blocks = [-(-side // _BLOCK) for side in picture.shape[1::-1]]
    change = cv2.resize(cv2.absdiff(picture, pixels), blocks, interpolation=cv2.INTER_AREA)
    contrast = float(np.ptp(picture[..., :3]))
    return bool(change.max() <= _BLOCK_NOISE * contrast and change.mean() <= _MEAN_NOISE * contrast)
