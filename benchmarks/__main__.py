"""Times every op beside plain TensorFlow and PyTorch in one run."""

import dataclasses
import json
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import tensorflow as tf
import typer
from tqdm import tqdm

from benchmarks import main_rows, records, table
from benchmarks.method import Timings
from benchmarks.row import Row
from benchmarks.run import Run
from benchmarks.trial import Result, Settings, all_rows


def main(
    only: Annotated[str, typer.Option(help="A regular expression for 'op case'.")] = "",
    short: Annotated[bool, typer.Option("--short", help="Only the short table's rows.")] = False,
    cpu: Annotated[bool, typer.Option("--cpu", help="Use the CPU even beside a GPU.")] = False,
    dtype: Annotated[str, typer.Option(help="float32, float16 or bfloat16.")] = "float32",
    baselines: Annotated[
        bool, typer.Option(help="Time ours under XLA, plain TensorFlow and PyTorch too.")
    ] = True,
    every_graph: Annotated[bool, typer.Option(help="Even where XLA is far ahead.")] = False,
    torch_compile: Annotated[bool, typer.Option(help="Count it among the peers.")] = True,
    deterministic: Annotated[bool, typer.Option(help="Turn op determinism on.")] = False,
    scaling: Annotated[bool, typer.Option(help="Time each op at two sizes instead.")] = False,
    jobs: Annotated[int, typer.Option(min=1, help="Processes, each with some GB of the GPU.")] = 1,
    output: records.Output = None,
    details: Annotated[
        Path | None, typer.Option(help="Append the time of every GPU kernel here, as JSON lines.")
    ] = None,
) -> None:
    """Prints milliseconds, as forward / both passes."""
    gpu = not cpu and bool(tf.config.list_physical_devices("GPU"))
    tf.config.set_visible_devices([], "GPU")  # it belongs to the workers
    settings = Settings(gpu, dtype, baselines and not scaling, every_graph, deterministic, scaling)
    rows = [row for row in all_rows(settings) if re.search(only, row.name)]
    rows = [row for row in rows if not short or (main_rows.label(row.name) and row.baselines)]
    if not rows:
        raise typer.BadParameter(f"no row matches {only!r}")
    rows.sort(key=lambda row: not main_rows.label(row.name))
    made, run = [], Run(settings, torch_compile)
    for row, result, peers in tqdm(run.results(rows, jobs), "timing", len(rows), disable=None):
        made.append(_record(output, row, settings, result, peers))
        if details:
            whole = dataclasses.asdict(dataclasses.replace(result, timings=result.timings | peers))
            with details.open("a") as file:
                print(json.dumps({"op": row.op, "case": row.case, **whole}), file=file)
    table.show(table.full(sorted(made, key=lambda record: record.figures["op"])))
    if run.failed:
        sys.exit(f"These rows failed: {'; '.join(run.failed)}")


def _record(
    output: Path | None, row: Row, settings: Settings, result: Result, peers: Timings
) -> records.Record:
    def figures(timings: Timings) -> dict[str, Any]:
        return {
            name: {"ms": [t.milliseconds for t in both], "mb": [t.peak_megabytes for t in both]}
            for name, both in timings.items()
        }

    return records.record(
        output,
        settings.table,
        row.name,
        settings.gpu,
        op=row.op,
        case=row.case,
        tensorflow=figures(result.timings),
        peers=figures(peers),
        floor=result.floor,
        kernels=result.kernels,
    )


if __name__ == "__main__":
    typer.run(main)
