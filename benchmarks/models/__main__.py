"""Times each job in turn. With a GPU, what mostly waits for one core runs beside other jobs."""

import contextlib
import dataclasses
import importlib.util
import multiprocessing
import os
import re
import tempfile
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import records
from benchmarks.models import footage, job, worker
from benchmarks.models.commands import FLOORS, OURS, PEER, built_library, seconds_until, timed


@dataclasses.dataclass
class Run:
    """Each method measures some rows of one column, unless none of them is wanted."""

    gpu: bool
    only: str
    models: dict[str, str]  # by our columns
    folder: Path
    clip: Path
    images: list[Path]
    output: Path | None
    figures: dict[str, dict[str, float]] = dataclasses.field(default_factory=dict)
    has_failed: bool = False

    def wants(self, *rows: str) -> bool:
        return any(re.search(self.only, row) for row in rows)

    def note(self, row: str, column: str, figure: float | None) -> None:
        if figure and self.wants(row):
            figures = self.figures.setdefault(row, {})
            figures[column] = figure
            records.record(self.output, "jobs", row, self.gpu, unit=job.UNITS[row], **figures)
            print(f"{figure:8.3g} {job.UNITS[row]:8}{column:9}{row}", flush=True)

    def attempt(self, call: Callable[..., Any], *arguments: Any) -> Any:
        """One job's failure, as for lack of memory, leaves the others to be measured."""
        try:
            return call(*arguments)
        except Exception:
            traceback.print_exc()
            self.has_failed = True

    def floor(self, column: str) -> None:
        if self.wants(job.FLOOR):
            self.note(job.FLOOR, column, min(timed("-c", FLOORS[column]).seconds for _ in "12"))

    def pair(self, column: str) -> None:
        folder, rows = self._new_folder(), (job.FIRST_PAIR, job.LATER_PAIR)
        command = self._command(column, "estimate", *self.images, "--output", folder / "flow.npy")
        for row in rows if self.wants(*rows) else ():
            self.note(row, column, timed(*command, cache=folder).seconds)

    def video(self, column: str) -> None:
        """The peer keeps nothing for a later run, so it runs once."""
        if self.wants(job.FIRST_VIDEO, job.LATER_VIDEO, job.VIDEO_RATE):
            folder = self._new_folder()
            command = self._command(column, "estimate", self.clip, "--picture", folder / "flow.mp4")
            run = timed(*command, cache=folder)
            self.note(job.FIRST_VIDEO, column, run.seconds)
            if column in self.models:
                run = timed(*command, cache=folder)
                self.note(job.LATER_VIDEO, column, run.seconds)
            self.note(job.VIDEO_RATE, column, run.rate)

    def task(self, column: str, name: str, *rows: str) -> None:
        if self.wants(*rows):
            folder = self._new_folder()
            command = self._command(column, name, self.clip, "--output", folder / "made.mp4")
            for row, figure in zip(rows, timed(*command, cache=folder), strict=True):
                self.note(row, column, figure)

    def training(self) -> None:
        folder, rows = self._new_folder(), (job.FIRST_TRAINING, job.LATER_TRAINING)
        for number, row in enumerate(rows) if self.wants(*rows) else ():
            command = *OURS, "train", "--output", folder / f"run{number}"
            self.note(row, "ours", seconds_until("first step", *command, cache=folder))

    def warm(self, stack: contextlib.ExitStack, column: str, *call: Any) -> Callable[[], None]:
        """Prepares jobs in a process of their own, and returns what times them."""
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        rows = pool.submit(worker.prepare, *call).result()

        def measure() -> None:
            for row in filter(self.wants, rows):
                self.note(row, column, pool.submit(worker.measure, row).result())

        return measure

    def _command(self, column: str, name: str, *words: Any) -> list[Any]:
        if column in self.models:
            return [*OURS, name, *words, "--model", self.models[column]]
        return [*PEER, *(word for word in words if isinstance(word, Path))]

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))


def in_python(run: Run, columns: list[str]) -> list[tuple[Any, ...]]:
    """The arguments of `Run.warm` for each process that has wanted rows."""
    calls, clip = job.CALLS if run.gpu else job.CALLS // 10, run.clip
    arrays = [job.ESTIMATE, job.ESTIMATE_FLOATS]
    found: list[tuple[Any, ...]] = []
    for column, model in run.models.items():
        found += [([job.SLOWEST, *arrays], column, "library:estimate", model, clip, calls)]
        found += [([job.STREAM], column, "library:stream", model, clip)]
        found += [([job.ON_DEVICE] * run.gpu, column, "library:on_device", model, clip)]
    compiled = [*arrays, job.ON_DEVICE]
    found += [([*compiled, job.SLOWEST, job.STREAM], "eager", "peer:library", clip, calls, False)]
    found += [(compiled, "compiled", "peer:library", clip, calls, True)]
    return [each[1:] for each in found if each[1] in columns and run.wants(*each[0])]


def measure_all(run: Run, columns: list[str]) -> None:
    commands = [column for column in columns if column != "compiled"]
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(16 if run.gpu else 1) as threads:

        def start(*call: Any) -> Future[Any]:
            return threads.submit(run.attempt, *call)

        starts = [start(run.pair, column) for column in commands]
        starts += [start(run.floor, column) for column in columns if column in FLOORS]
        prepared = [start(run.warm, stack, *each) for each in in_python(run, columns)]
        trained = [start(run.training)] if run.gpu and "ours" in columns else []
        wait(starts if run.gpu else prepared + starts)
        for column in reversed(commands):  # the peer first, which needs few cores
            run.attempt(run.video, column)
            wait(trained)
        for column in run.models.keys() & columns if run.gpu else ():
            run.attempt(run.task, column, "interpolate", job.INTERPOLATE, job.INTERPOLATE_RATE)
            run.attempt(run.task, column, "stabilize", job.STABILIZE, job.STABILIZE_RATE)
        for measure in filter(None, [each.result() for each in prepared]):
            run.attempt(measure)


def main(
    clip: Annotated[
        Path | None, typer.Option(help="A camera's file, in place of a pan over a photograph.")
    ] = None,
    only: Annotated[str, typer.Option(help="A regular expression for the jobs.")] = "",
    columns: Annotated[
        str | None, typer.Option(help="Some of ours, quick, eager and compiled, with commas.")
    ] = None,
    model: Annotated[str, typer.Option(help="What models.load takes.")] = "default",
    gpu: Annotated[bool, typer.Option("--gpu/--cpu")] = True,
    output: records.Output = None,
) -> None:
    """Times whole jobs with default settings, beside torchvision's RAFT-small if installed."""
    records.machine(gpu)  # fails now if there is no GPU
    # The processes share the GPU's memory and the cores.
    os.environ.update(TF_FORCE_GPU_ALLOW_GROWTH="true", TORCHINDUCTOR_COMPILE_THREADS="4")
    os.environ.update({} if gpu else {"CUDA_VISIBLE_DEVICES": ""})
    os.environ["TF_FLOWOPS_LIBRARY"] = os.environ.get("TF_FLOWOPS_LIBRARY") or built_library()
    peers = ["eager", "compiled"][: 1 + gpu] if importlib.util.find_spec("torchvision") else []
    chosen = columns.split(",") if columns else [*["ours", "quick"][: 2 - gpu], *peers]
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TF_FLOWOPS_CACHE"], folder = scratch, Path(scratch)
        files = footage.prepare(folder, clip, gpu)
        run = Run(gpu, only, {"ours": model, "quick": "quick"}, folder, *files, output)
        measure_all(run, chosen)
    raise typer.Exit(int(run.has_failed))


if __name__ == "__main__":
    typer.run(main)
