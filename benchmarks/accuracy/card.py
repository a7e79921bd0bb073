"""The tables of the model card."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.accuracy import real_pairs, times
from benchmarks.accuracy.real_pairs import Outcome, RealPair
from benchmarks.table import Table, markdown
from tf_flowops import models

_EDGES = (0, 0.1, 0.3, 1, 3, 10, math.inf)  # of the expected errors' groups
_WORST = 6

Outcomes = Mapping[str, Sequence[Outcome]]


def tables(listing: Path) -> dict[str, str]:
    pairs = list(real_pairs.read(listing))
    estimators = {name: models.Estimator(name, xla=False) for name in models.TRAINED}
    ours = {
        f"`{name}`": [real_pairs.judged(pair, estimator) for pair in pairs]
        for name, estimator in estimators.items()
    }
    peers = {
        "RAFT-small": [real_pairs.outcome(pair, pair.raft_small) for pair in pairs],
        "DIS": [real_pairs.outcome(pair, pair.dis) for pair in pairs],
    }
    return {
        "scores": markdown(_scores(ours | peers)),
        "worst pairs": markdown(_worst(ours | peers, pairs)),
        "uncertainty": markdown(_uncertainty(ours)),
        "times": times.table(),
    }


def _scores(outcomes: Outcomes) -> Table:
    columns = {
        name: {
            **{source: f"{ratio:.2f}" for source, ratio in real_pairs.by_source(own).items()},
            "**score**": f"**{real_pairs.score(own):.3f}**",
            "particle images, px": f"{real_pairs.particle_error(own):.3f}",
        }
        for name, own in outcomes.items()
    }
    rows = next(iter(columns.values()))
    return [{"source": row} | {name: own[row] for name, own in columns.items()} for row in rows]


def _worst(outcomes: Outcomes, pairs: Sequence[RealPair]) -> Table:
    """Where the first model does worst beside RAFT-small."""
    judged = next(iter(outcomes.values()))
    return [
        {"pair": pairs[n].name}
        | {name: f"{own[n].error:.3g}" for name, own in outcomes.items()}
        | {"zero flow": f"{np.linalg.norm(pairs[n].flow[pairs[n].valid], axis=-1).mean():.3g}"}
        for n in sorted(range(len(pairs)), key=lambda n: -judged[n].of_raft_small)[:_WORST]
    ]


def _uncertainty(outcomes: Outcomes) -> Table:
    groups = list(itertools.pairwise(_EDGES))
    table = [
        {"expected error, px": f"{a} to {b}" if b < math.inf else f"over {a}"} for a, b in groups
    ]
    for name, own in outcomes.items():
        expected, real = np.concatenate([each.pixels for each in own], 1)
        for line, (low, high) in zip(table, groups, strict=True):
            inside = (low <= expected) & (expected < high)
            line[f"{name}: pixels"] = f"{inside.mean():.0%}"
            means = (f"{each[inside].mean():.2f}" for each in (expected, real) if inside.any())
            line[f"{name}: expected / real"] = " / ".join(means)
    return table
