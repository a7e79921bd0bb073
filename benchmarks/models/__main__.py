"""Prepares the jobs in several processes at once, and then times them one at a time."""

import contextlib
import functools
import importlib.util
import multiprocessing
import os
import re
import tempfile
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from benchmarks import records
from benchmarks.models import commands, job, worker

COLUMNS = {"ours": "ours", "eager": "torchvision", "compiled": "torch.compile"}


class Preparation(NamedTuple):
    column: str
    rows: list[str]
    prepare: Callable[[], job.Measures]
    alone: bool = False  # it needs most of the GPU's memory


def in_a_process(stack: contextlib.ExitStack, function: str, *arguments: Any) -> job.Measures:
    pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    rows = pool.submit(worker.prepare, function, *arguments).result()

    def measure(row: str) -> float:
        return pool.submit(worker.measure, row).result()

    return {row: functools.partial(measure, row) for row in rows}


def measured_alone(function: str, *arguments: Any) -> job.Measures:
    """Times its jobs at once, and ends their process."""
    with contextlib.ExitStack() as stack:
        measures = in_a_process(stack, function, *arguments)
        return {row: functools.partial(float, measure()) for row, measure in measures.items()}


def preparations(
    stack: contextlib.ExitStack, model: str, gpu: bool, pairs: int, video: Path
) -> Iterator[Preparation]:
    def apart(*call: Any) -> Callable[[], job.Measures]:
        return functools.partial(in_a_process, stack, *call)

    single, batched, large = job.ON_DEVICE
    from_arrays = {single: [job.ESTIMATE, job.ESTIMATE_FLOATS], batched: [], large: [job.STREAM]}
    yield Preparation("ours", from_arrays[single], apart("library.estimate", model, gpu))
    yield Preparation("ours", from_arrays[large], apart("library.stream", model, pairs))
    for row in job.ON_DEVICE:
        yield Preparation("ours", [row], apart("library.on_device", model, gpu, row))
        if importlib.util.find_spec("torchvision"):
            for column in ("eager", "compiled"):
                # At 1080p the all-pairs volume is 4 GB, and the compiled program takes 50 GB.
                call, alone = ("peer.raft", gpu, row, column == "compiled"), row == large
                peer = functools.partial(measured_alone, *call) if alone else apart(*call)
                yield Preparation(column, [row, *from_arrays[row]], peer, alone)
    for row in (job.TO_FILES, job.TO_VIDEO, job.INTERPOLATE):
        command = functools.partial(commands.on_video, stack, row, video, model)
        yield Preparation("ours", [row], command)


def main(
    only: Annotated[str, typer.Option(help="A regular expression for the jobs.")] = "",
    columns: Annotated[str, typer.Option(help="Those to measure.")] = ",".join(COLUMNS),
    model: Annotated[str, typer.Option(help="What models.load takes.")] = "default",
    gpu: Annotated[bool, typer.Option("--gpu/--cpu")] = True,
    pairs: Annotated[int, typer.Option(min=16, help="The length of the video.")] = 300,
    folder: Annotated[
        Path, typer.Option(help="In memory, for the results: 17 MB for each pair.")
    ] = Path("/dev/shm"),
    output: records.Output = None,
) -> None:
    """Times whole jobs with default settings, beside torchvision's RAFT-small if installed."""
    # The processes share the GPU's memory, and each would keep what trying cuDNN's kernels took.
    os.environ.update(TF_FORCE_GPU_ALLOW_GROWTH="true", TF_CUDNN_WORKSPACE_LIMIT_IN_MB="1024")
    os.environ.update({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})
    wanted = [row for row in job.UNITS if re.search(only, row)]
    records.machine(gpu)  # fails now if there is no GPU

    failures = []

    def attempt(call: Callable[[], Any]) -> Any:
        """One job's failure, as for lack of memory, leaves the others to be measured."""
        try:
            return call()
        except Exception as error:
            traceback.print_exc()
            failures.append(error)

    def report(row: str, figures: dict[str, float]) -> None:
        records.record(output, "jobs", row, gpu, unit=job.UNITS[row], **figures)
        cells = [f"{figures[column]:.3g}" if column in figures else "-" for column in COLUMNS]
        print("|", " | ".join([row, job.UNITS[row], *cells]), "|", flush=True)

    print("| job | unit |", " | ".join(COLUMNS.values()), "|\n" + "|---" * 5 + "|", flush=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(32) as threads:
            path = Path(scratch, "footage.mp4")
            commands.write_footage(path, pairs)
            chosen = [
                each
                for each in preparations(stack, model, gpu, pairs, path)
                if each.column in columns.split(",") and set(each.rows) & set(wanted)
            ]
            ready = [(each.column, attempt(each.prepare) or {}) for each in chosen if each.alone]
            begun = [(each, threads.submit(each.prepare)) for each in chosen if not each.alone]
            ready += [(each.column, attempt(future.result) or {}) for each, future in begun]
            for row in wanted:
                tried = {column: attempt(jobs[row]) for column, jobs in ready if row in jobs}
                if figures := {column: figure for column, figure in tried.items() if figure}:
                    report(row, figures)
        if "ours" in columns and {job.FIRST_TRAINING, job.LATER_TRAINING} & set(wanted):
            for row, seconds in commands.training_starts(Path(scratch)):
                report(row, {"ours": seconds})
    raise typer.Exit(1 if failures else 0)


if __name__ == "__main__":
    typer.run(main)
