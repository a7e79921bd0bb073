"""Records as tables, for a terminal or a page."""

import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import rich.box
import rich.console
import rich.table
import rich.text

from benchmarks.records import RESULTS, Record

SEPARATELY = "†"
Table = list[dict[str, str]]  # each line's cells, by column
Contenders = Mapping[str, Mapping[str, Any]]


class Best(NamedTuple):
    """The fastest of some contenders: forward, and over both passes."""

    names: list[str | None]
    ms: list[float | None]
    mb: list[float | None]

    @property
    def name(self) -> str:
        return " / ".join(dict.fromkeys(filter(None, self.names)))


def fastest(contenders: Contenders) -> Best:
    best = Best([], [], [])
    for part in (0, 1):
        times = {name: own["ms"][part] for name, own in contenders.items() if own["ms"][part]}
        name = min(times, key=times.__getitem__, default=None)
        best.names.append(name)
        best.ms.append(times[name] if name else None)
        best.mb.append(contenders[name].get("mb", [None, None])[part] if name else None)
    return best


def ours(record: Record, name: str = "ours") -> Best:
    return fastest({k: own for k, own in record.figures["tensorflow"].items() if k == name})


def plain_tensorflow(record: Record) -> Best:
    contenders = record.figures["tensorflow"]
    return fastest({name: own for name, own in contenders.items() if not name.startswith("ours")})


@functools.cache
def measured_separately() -> dict[str, Any]:
    return json.loads((RESULTS / "separate_peers.json").read_text(encoding="utf-8"))


def peers(record: Record) -> Contenders:
    found, separate = dict(record.figures["peers"]), measured_separately()
    if (record.table, record.machine) == ("float32", separate["machine"]):
        recorded = separate["rows"].get(record.name, {})
        found |= {f"{name}{SEPARATELY}": own for name, own in recorded.items()}
    return found


def cell(values: Iterable[float | None], unit: str = "", digits: int = 3) -> str:
    texts = ["-" if v is None else f"{float(f'{v:.{digits}g}'):g}{unit}" for v in values]
    return " / ".join(texts) if set(texts) != {"-"} else ""


def ratio(above: Sequence[float | None], below: Sequence[float | None]) -> str:
    return cell((a / b if a and b else None for a, b in zip(above, below, strict=True)), "×", 2)


def full(records: Iterable[Record]) -> Table:
    lines = []
    for record in records:
        own, plain, peer = ours(record), plain_tensorflow(record), fastest(peers(record))
        forward, both = record.figures["tensorflow"]["ours"]["ms"]
        lines.append(
            {
                "op": record.figures["op"],
                "case": record.figures["case"],
                "ours": cell(own.ms),
                "backward alone": cell([both - forward]),
                "ours under XLA": cell(ours(record, "ours, XLA").ms),
                "plain TensorFlow": cell(plain.ms),
                "gain": ratio(plain.ms, own.ms),
                "fastest peer": peer.name,
                "its time": cell(peer.ms),
                "floor": cell(record.figures["floor"]),
                "our MB": cell(own.mb),
                "TensorFlow's MB": cell(plain.mb),
                "the peer's MB": cell(peer.mb),
                "kernel": ", ".join(name.split("/")[-1] for name in record.figures["kernels"]),
            }
        )
    return lines


def simple(records: Iterable[Record], first_column: str) -> Table:
    """For records whose figures are single numbers and texts."""
    return [
        {first_column: record.name}
        | {k: v if isinstance(v, str) else cell([v]) for k, v in record.figures.items()}
        for record in records
    ]


def _columns(table: Table) -> list[str]:
    """Those that hold anything."""
    names = dict.fromkeys(name for line in table for name in line)
    return [name for name in names if any(line.get(name) for line in table)]


def markdown(table: Table) -> str:
    columns = _columns(table)
    rows = [columns, *([line.get(name, "") for name in columns] for line in table)]
    header, *lines = (f"| {' | '.join(cells)} |" for cells in rows)
    return "\n".join([header, "|---" * len(columns) + "|", *lines])


def show(table: Table) -> None:
    columns = _columns(table)
    drawn = rich.table.Table(*columns, box=rich.box.SIMPLE_HEAD)
    for line in table:
        drawn.add_row(*(rich.text.Text(line.get(name, "")) for name in columns))
    console = rich.console.Console()
    if not console.is_terminal:  # a file's lines need no wrapping
        console.width = 1000
    console.print(drawn)
