"""Sends a clip's unfinished pairs through an estimator."""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from tf_flowops._core.background import ahead
from tf_flowops._jobs.footage import Shot


class Pair(NamedTuple):
    first: Shot
    second: Shot
    plan: Any = None  # what the job is to make of it


# Takes each frame with the pair that it ends, and the pairs to come. Yields a result for each pair.
Work = Callable[[Iterator[tuple[np.ndarray, Pair | None]], int], Iterable[Any]]


def results(
    pairs: Iterable[Pair], is_finished: Callable[[Pair], bool], work: Work, progress: tqdm
) -> Iterator[tuple[Pair, np.ndarray, Any]]:
    """Each unfinished pair, with its first frame's pixels and its result."""
    for finished, run in itertools.groupby(pairs, is_finished):
        if finished:
            for _ in run:
                progress.update()
            continue
        waiting: collections.deque[tuple[Pair, np.ndarray]] = collections.deque()
        opening = next(run)
        # Each clip may have another size, so only its own length tells whether XLA will pay.
        left = opening.first.left or max(int((progress.total or 0) - progress.n), 0)
        for result in work(_frames(opening, run, waiting), left):
            yield *waiting.popleft(), result
            progress.update()


def _frames(
    opening: Pair, run: Iterator[Pair], waiting: collections.deque[tuple[Pair, np.ndarray]]
) -> Iterator[tuple[np.ndarray, Pair | None]]:
    """Each frame of successive pairs once. The pairs are added to `waiting`."""
    ending = ((pair.second, pair) for pair in itertools.chain([opening], run))
    shots = itertools.chain([(opening.first, None)], ending)
    before = np.empty(0)
    for pixels, pair in ahead(lambda item: (item[0].frame.read(), item[1]), shots):
        if pair:
            if pixels.shape[:2] != before.shape[:2]:
                raise ValueError(
                    f"{pair.second.origin} is {_size(pixels)}, "
                    f"but {pair.first.origin} is {_size(before)}"
                )
            waiting.append((pair, before))
        before = pixels
        yield pixels, pair


def _size(pixels: np.ndarray) -> str:
    return f"{pixels.shape[1]}x{pixels.shape[0]}"
