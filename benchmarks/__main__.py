"""Times every op beside its baselines in one run, and prints a Markdown table."""

import dataclasses
import json
import re
from pathlib import Path
from typing import Annotated

import tensorflow as tf
import typer
from tqdm import tqdm

from benchmarks import table
from benchmarks.trial import Settings
from benchmarks.workers import all_rows, measure


def main(
    only: Annotated[str, typer.Option(help="A regular expression for 'op case'.")] = "",
    cpu: Annotated[bool, typer.Option("--cpu", help="Use the CPU even beside a GPU.")] = False,
    dtype: Annotated[str, typer.Option(help="float32, float16 or bfloat16.")] = "float32",
    baselines: Annotated[bool, typer.Option(help="Time plain TensorFlow too.")] = True,
    deterministic: Annotated[bool, typer.Option(help="Turn op determinism on.")] = False,
    jobs: Annotated[int, typer.Option(min=1, help="Processes that compile the rows.")] = 1,
    details: Annotated[
        Path | None, typer.Option(help="Write every baseline and kernel here, as JSON lines.")
    ] = None,
) -> None:
    """Prints milliseconds: forward / backward on a GPU, and forward / both passes on a CPU."""
    gpu = not cpu and bool(tf.config.list_physical_devices("GPU"))
    rows = [row for row in all_rows(gpu) if re.search(only, row.name)]
    if not rows:
        raise typer.BadParameter(f"no row matches {only!r}")
    lines = {}
    results = measure(rows, Settings(gpu, dtype, baselines), deterministic, jobs)
    for result in tqdm(results, total=len(rows), disable=None):
        lines[result.op, result.case] = table.line(result, gpu)
        if details:
            with details.open("a") as file:
                print(json.dumps(dataclasses.asdict(result)), file=file)
    print(table.markdown(table.HEADER, (lines[row.op, row.case] for row in rows)))


if __name__ == "__main__":
    typer.run(main)
