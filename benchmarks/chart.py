"""Draws the short tables as one chart."""

from pathlib import Path

from matplotlib import pyplot

from benchmarks import table
from benchmarks.records import Record
from benchmarks.sections import Results

MARKERS = {
    "floor": ("|", "black"),
    "plain TensorFlow": ("D", "#888888"),
    "fastest peer": ("^", "#e69f00"),
    "ours": ("o", "#0072b2"),
}


def _times(record: Record) -> dict[str, list[float | None]]:
    return {
        "floor": record.figures["floor"],
        "plain TensorFlow": table.plain_tensorflow(record).ms,
        "fastest peer": table.fastest(table.peers(record)).ms,
        "ours": table.ours(record).ms,
    }


def draw(results: Results, path: Path) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed", "font.size": 9})
    figure, grid = pyplot.subplots(2, 2, figsize=(10, 9), sharey="row", layout="constrained")
    for device, pair in zip(("GPU", "CPU"), grid, strict=True):
        rows = results.main(device)
        for part, (axes, passes) in enumerate(zip(pair, ("forward", "both passes"), strict=True)):
            for name, (marker, colour) in MARKERS.items():
                times = [_times(record)[name][part] or float("nan") for record in rows.values()]
                axes.plot(times, range(len(rows)), marker, color=colour, label=name)
            axes.set_yticks(range(len(rows)), list(rows))
            axes.set(xscale="log", title=f"{device}, {passes}", xlabel="milliseconds")
            axes.set_ylim(len(rows) - 0.5, -0.5)
            axes.grid(color="#eeeeee")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4)
    figure.savefig(path, metadata={"Date": None})
