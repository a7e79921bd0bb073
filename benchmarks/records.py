"""Measurements as JSON lines: what every benchmark writes, and `benchmarks.report` reads."""

import dataclasses
import datetime
import json
import os
import platform
import re
from pathlib import Path
from typing import Annotated, Any

import typer

RESULTS = Path(__file__).with_name("results")

Output = Annotated[
    Path | None, typer.Option(help="Append the results to this file, for benchmarks.report.")
]


@dataclasses.dataclass(frozen=True)
class Record:
    table: str  # such as "jobs", "float32" or "training step"
    name: str  # of the row, which a later record of the same table and device replaces
    device: str  # "GPU" or "CPU"
    machine: str
    measured: str  # a date
    figures: dict[str, Any]

    def as_json(self) -> str:
        """Figures keep four digits, which is more than repeats."""
        exact = json.dumps(dataclasses.asdict(self))
        rounded = json.loads(exact, parse_float=lambda text: float(f"{float(text):.4g}"))
        return json.dumps(rounded, ensure_ascii=False)


def machine(gpu: bool) -> str:
    if gpu:
        import pynvml

        pynvml.nvmlInit()
        return pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0))
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"


def record(output: Path | None, table: str, name: str, gpu: bool, **figures: Any) -> Record:
    """Appends to `output` at once, so that a run which is cut short keeps what it measured."""
    today = datetime.date.today().isoformat()
    made = Record(table, name, "GPU" if gpu else "CPU", machine(gpu), today, figures)
    if output:
        with output.open("a", encoding="utf-8") as file:
            print(made.as_json(), file=file)
    return made


def read(path: Path) -> list[Record]:
    return [Record(**json.loads(line)) for line in path.read_text(encoding="utf-8").splitlines()]
