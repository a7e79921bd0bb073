"""Stores new results, and writes the manual's tables, its chart and the README's figures."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import records
from benchmarks.records import Record
from benchmarks.sections import Results, sections

ROOT = Path(__file__).parents[1]
STORE = records.RESULTS / "measured.jsonl"
PAGES = ("README.md", "docs/performance.md", "docs/performance_tables.md")
GENERATED = re.compile(r"(<!-- benchmarks: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)


def merged(stored: Sequence[Record], new: Sequence[Record], whole_tables: bool) -> list[Record]:
    """A new row replaces its namesake, and no table mixes two machines."""
    machines = {(record.table, record.device): record.machine for record in new}
    if whole_tables:
        stored = [record for record in stored if (record.table, record.device) not in machines]
    rows = {
        (record.table, record.device, record.name): record
        for record in [*stored, *new]
        if record.machine == machines.get((record.table, record.device), record.machine)
    }
    return sorted(rows.values(), key=lambda record: (record.table, record.device))


def filled(page: str, texts: dict[str, str]) -> str:
    return GENERATED.sub(lambda found: f"{found[1]}\n{texts[found[2]]}\n\n{found[3]}", page)


def main(
    files: Annotated[list[Path] | None, typer.Argument(help="From a benchmark's --output.")] = None,
    whole_tables: Annotated[
        bool, typer.Option(help="Drop the stored rows of every table that the files add to.")
    ] = False,
) -> None:
    """With no file, it only writes the pages again."""
    from benchmarks import chart

    new = [record for file in files or () for record in records.read(file)]
    results = merged(records.read(STORE), new, whole_tables)
    texts = sections(results)
    STORE.write_text("".join(f"{record.as_json()}\n" for record in results), encoding="utf-8")
    for page in (ROOT / name for name in PAGES):
        page.write_text(filled(page.read_text(encoding="utf-8"), texts), encoding="utf-8")
    chart.draw(Results(results), ROOT / "docs/speed.svg")


if __name__ == "__main__":
    typer.run(main)
