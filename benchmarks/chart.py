"""Draws docs/speed.svg from the tables of docs/performance.md."""

import re
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

from benchmarks import peers

DOCS = Path(__file__).parents[1] / "docs"
MARKERS = {
    "floor": ("|", "black"),
    "graph": ("s", "#bbbbbb"),
    "XLA": ("D", "#666666"),
    "peer": ("^", "#e69f00"),
    "ours": ("o", "#0072b2"),
}
Line = dict[str, str]


def device_tables() -> list[list[Line]]:
    """The GPU's table, then the CPU's."""
    tables: list[list[Line]] = []
    for text in re.findall(r"(?:^\|.*\n)+", (DOCS / "performance.md").read_text(), re.MULTILINE):
        header, _, *lines = (
            [cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()
        )
        if "floor" in header:
            tables.append([dict(zip(header, cells, strict=True)) for cells in lines])
    return tables


def without_batch(name: str) -> str:
    return re.sub(r"N\d+ |, \d+ boxes", "", name)


def draw(axes: Any, lines: list[Line], part: int, title: str) -> None:
    for column, (marker, colour) in MARKERS.items():
        cells = [line[column].split(" / ")[part] if line.get(column) else "-" for line in lines]
        times = [float("nan" if cell == "-" else cell) for cell in cells]
        axes.plot(times, range(len(lines)), marker, color=colour, label=column)
    names = [without_batch(f"{line['op']} {line['case']}") for line in lines]
    axes.set_yticks(range(len(lines)), names)
    axes.set(xscale="log", title=title, xlabel="milliseconds", ylim=(len(lines) - 0.5, -0.5))
    axes.grid(color="#eeeeee")


def main() -> None:
    """Shows the cases that have a peer on the GPU."""
    shown = set(map(without_batch, peers.ON_GPU))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    figure, grid = plt.subplots(2, 2, figsize=(11, 10), sharey="row", layout="constrained")
    titles = [("H100, forward", "H100, backward"), ("2 CPU cores, forward", "2 CPU cores, both")]
    for lines, pair, names in zip(device_tables(), grid, titles, strict=True):
        lines = [line for line in lines if without_batch(f"{line['op']} {line['case']}") in shown]
        for part, (axes, title) in enumerate(zip(pair, names, strict=True)):
            draw(axes, lines, part, title)
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    main()
