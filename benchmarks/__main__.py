"""Times every op beside plain TensorFlow and PyTorch in one run."""

import dataclasses
import importlib.util
import json
import re
import sys
from collections.abc import Iterator
from concurrent.futures import as_completed
from pathlib import Path
from typing import Annotated, Any

import tensorflow as tf
import typer
from tqdm import tqdm

from benchmarks import main_rows, records, table, worker
from benchmarks.method import Timings
from benchmarks.peers import Example
from benchmarks.row import Row
from benchmarks.team import Team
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
    jobs: Annotated[int, typer.Option(min=1, help="Processes that compile the rows.")] = 1,
    pause: Annotated[bool, typer.Option(help="Wait for Enter before the timing.")] = False,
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
    with_peers = [row for row in rows if _peers_run(settings) and main_rows.has_peers(row.name)]

    def our_task(row: Row) -> tuple[Any, ...]:
        return worker.compile_ours, row.name, settings

    def peer_task(row: Row) -> tuple[Any, ...]:
        return worker.compile_peers, row.name, example(row), gpu, torch_compile

    def attempt(team: Team, row: Row) -> Any:
        """A row that runs out of memory, say, should not cost the others' results."""
        try:
            return team.time(row)
        except Exception as error:
            failed.append(row.name)
            print(f"{row.name}: {error.__cause__ or error}", file=sys.stderr, flush=True)
            return None

    made: list[records.Record] = []
    failed: list[str] = []

    def compiled_rows() -> Iterator[Row]:
        """A lone worker holds one row at a time. Several compile all before any is timed."""
        together = jobs > 1 or pause
        for batch in [rows] if together else [[row] for row in rows]:
            tasks = [
                *map(ours.compile, batch),
                *(peers.compile(r) for r in batch if r in with_peers),
            ]
            list(
                tqdm(
                    as_completed(tasks), "compiling", len(tasks), disable=None if together else True
                )
            )
            if pause:
                input("Everything is compiled. Press Enter when the machine is idle.\n")
            yield from batch

    with Team(jobs, our_task) as ours, Team(-(-jobs // 2), peer_task) as peers:
        for row in tqdm(compiled_rows(), "timing", len(rows), disable=None):
            if not (result := attempt(ours, row)):
                continue
            theirs = (attempt(peers, row) if row in with_peers else None) or {}
            made.append(_record(output, row, settings, result, theirs))
            if details:
                whole = dataclasses.asdict(
                    dataclasses.replace(result, timings=result.timings | theirs)
                )
                with details.open("a") as file:
                    print(json.dumps({"op": row.op, "case": row.case, **whole}), file=file)
    table.show(table.full(sorted(made, key=lambda record: record.figures["op"])))
    if failed:
        sys.exit(f"These rows failed: {'; '.join(failed)}")


def _peers_run(settings: Settings) -> bool:
    wanted = settings.baselines and settings.table == "float32"
    return wanted and bool(importlib.util.find_spec("torch"))


def example(row: Row) -> Example:
    inputs = row.inputs()
    expected = tf.nest.flatten(row.function(*inputs))[0]
    watched = list(range(len(inputs)) if row.watched is None else row.watched)
    options = getattr(row.function, "keywords", {})
    return Example(row.op, options, [x.numpy() for x in inputs], watched, expected.numpy())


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
