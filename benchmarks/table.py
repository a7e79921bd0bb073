"""Results as a Markdown table."""

from collections.abc import Iterable, Sequence

from benchmarks import peers
from benchmarks.trial import Result

HEADER = ["op", "case", "ours", "graph", "XLA", "gain", "peer", "floor", "peak MB"]


def markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(cells)} |" for cells in (header, *lines))
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def cell(values: Iterable[float | None], unit: str = "") -> str:
    texts = ["-" if value is None else f"{float(f'{value:.3g}'):g}{unit}" for value in values]
    return " / ".join(texts) if set(texts) != {"-"} else ""


def fastest(result: Result, suffix: str) -> list[float | None]:
    """Forward, and both passes, among the contenders whose names end so."""
    matching = [both for name, both in result.timings.items() if name.endswith(suffix)]
    return [min((both[i].milliseconds for both in matching), default=None) for i in (0, 1)]


def line(result: Result, gpu: bool) -> list[str]:
    """On a GPU the second figure is the backward pass alone, as the peers' is."""
    ours, graph, xla = times = [fastest(result, name) for name in ("ours", "graph", "XLA")]
    gains = []
    for own, *others in zip(*times, strict=True):
        best = min(filter(None, others), default=None)
        gains.append(best and own and best / own)
    forward_floor, second_floor = result.floor
    if gpu:
        ours, graph, xla = ([first, first and both and both - first] for first, both in times)
    else:
        second_floor += forward_floor
    peer = (peers.ON_GPU if gpu else peers.ON_CPU).get(f"{result.op} {result.case}", [None])
    return [
        result.op,
        result.case,
        *map(cell, (ours, graph, xla)),
        cell(gains, "×"),
        cell(peer),
        cell([forward_floor, second_floor]),
        cell(timing.peak_megabytes for timing in result.timings["ours"]),
    ]
