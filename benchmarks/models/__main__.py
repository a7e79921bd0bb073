"""Times each job in turn. With a GPU, those that need only one core run side by side."""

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
from benchmarks.models.commands import FLOORS, OURS, PEER, Timed, built_library, timed

_TASKS = {
    "stabilize": (job.STABILIZE, job.STABILIZE_RATE),
    "interpolate": (job.INTERPOLATE, job.INTERPOLATE_RATE),
}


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
            self.note(job.FLOOR, column, timed("-c", FLOORS[column]).seconds)

    def pair(self, column: str, row: str) -> None:
        if self.wants(row, job.LATER_PAIR):
            self.note(
                row, column, self._timed(column, "pair.npy", "estimate", *self.images).seconds
            )

    def video(self, column: str, row: str) -> None:
        """The peer keeps nothing for a later run, so it runs once."""
        if self.wants(row, job.LATER_VIDEO, job.VIDEO_RATE):
            run = self._timed(column, "flow.mp4", "estimate", self.clip, option="--picture")
            self.note(row, column, run.seconds)
            if row == job.LATER_VIDEO or column not in self.models:
                self.note(job.VIDEO_RATE, column, run.rate)

    def task(self, name: str, is_timed: bool) -> None:
        """An untimed run on a few frames fills the caches."""
        if self.wants(*_TASKS[name]):
            part = ("--end", "10") if is_timed else ("--end", "0.4", "--xla")
            run = self._timed("ours", f"{name}.mp4", name, self.clip, *part)
            for row, figure in zip(_TASKS[name], run, strict=True) if is_timed else ():
                self.note(row, "ours", figure)

    def warm(self, stack: contextlib.ExitStack, column: str, *call: Any) -> Callable[[], None]:
        """Prepares jobs in a process of their own, and returns what times them."""
        pool = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        rows = pool.submit(worker.prepare, *call).result()

        def measure() -> None:
            for row in filter(self.wants, rows):
                self.note(row, column, pool.submit(worker.measure, row).result())

        return measure

    def _timed(self, column: str, made: str, *words: Any, option: str = "--output") -> Timed:
        """Commands that make the same file share their caches."""
        target = self.folder / column / Path(made).stem / made
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if column not in self.models:
            return timed(*PEER, *words[1:], target)
        options = option, target, "--model", self.models[column]
        return timed(*OURS, *words, *options, cache=target.parent)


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
    ours = [column for column in columns if column in run.models]
    peers = [column for column in columns if column == "eager"]
    tasks = list(_TASKS) if run.gpu and "ours" in columns else []
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(16 if run.gpu else 1) as threads:

        def start(*call: Any) -> Future[Any]:
            return threads.submit(run.attempt, *call)

        # torch.compile takes over a minute, mostly on one core, so only its own rows wait for it.
        prepared = [(each[0], start(run.warm, stack, *each)) for each in in_python(run, columns)]
        fills = [start(run.task, name, False) for name in tasks]
        starts = [start(run.pair, column, job.FIRST_PAIR) for column in ours + peers]
        wait(starts + [future for column, future in prepared if column != "compiled"])
        starts = [start(run.pair, column, job.LATER_PAIR) for column in ours + peers]
        starts += [start(run.floor, column) for column in columns if column in FLOORS]
        # These end while the peer's video is still starting, on one core.
        starts += [start(run.video, column, job.FIRST_VIDEO) for column in peers]
        wait(starts + fills)
        for column in ours:
            run.attempt(run.video, column, job.FIRST_VIDEO)
        for name in tasks:
            run.attempt(run.task, name, True)
        for column in ours:
            run.attempt(run.video, column, job.LATER_VIDEO)
        for _, future in prepared:
            if measure := future.result():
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
