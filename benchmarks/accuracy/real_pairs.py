"""The real pairs that judge a model, and its score on them."""

import csv
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tf_flowops import io

PARTICLES = "PIV"
_SAMPLES = 20_000  # of each pair's pixels, for judging the uncertainty


class RealPair(NamedTuple):
    source: str
    name: str
    frames: tuple[np.ndarray, np.ndarray]
    flow: np.ndarray
    valid: np.ndarray
    raft_small: float  # its mean error, as is that of DIS
    dis: float


class Outcome(NamedTuple):
    source: str
    name: str
    error: float
    of_raft_small: float  # the error over RAFT-small's
    pixels: np.ndarray | None = None  # the expected and the real error of some


def read(listing: Path) -> Iterator[RealPair]:
    """Each pair of the list, and then its mirror image."""
    with listing.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        first, second = (io.read_image(listing.parent / row[key]) for key in ("first", "second"))
        flow, valid = io.read_flow(listing.parent / row["flow"])
        for suffix, step in ("", 1), ("_mirrored", -1):
            yield RealPair(
                row["source"],
                row["name"] + suffix.replace("_", ", "),
                (first[:, ::step], second[:, ::step]),
                flow[:, ::step] * np.array([step, 1], np.float32),
                valid[:, ::step],
                *(float(row[peer + suffix]) for peer in ("raft_small", "dis")),
            )


def outcome(pair: RealPair, error: float, pixels: np.ndarray | None = None) -> Outcome:
    return Outcome(pair.source, pair.name, error, error / pair.raft_small, pixels)


def judged(pair: RealPair, estimator: Callable[..., tuple[np.ndarray, np.ndarray]]) -> Outcome:
    flow, expected = estimator(*pair.frames, uncertainty=True)
    errors = np.linalg.norm(flow - pair.flow, axis=-1)[pair.valid]
    some = np.linspace(0, len(errors) - 1, _SAMPLES).astype(int)
    return outcome(pair, float(errors.mean()), np.stack([expected[pair.valid], errors])[:, some])


def by_source(outcomes: Iterable[Outcome]) -> dict[str, float]:
    """The geometric mean of the error over RAFT-small's, but for particles."""
    ratios: dict[str, list[float]] = {}
    for each in outcomes:
        if each.source != PARTICLES:
            ratios.setdefault(each.source, []).append(each.of_raft_small)
    return {source: statistics.geometric_mean(own) for source, own in ratios.items()}


def score(outcomes: Iterable[Outcome]) -> float:
    return statistics.geometric_mean(by_source(outcomes).values())


def particle_error(outcomes: Iterable[Outcome]) -> float:
    return statistics.mean(each.error for each in outcomes if each.source == PARTICLES)
