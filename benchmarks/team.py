"""Compiles rows in several processes at once, which takes far longer than timing them."""

import contextlib
import multiprocessing
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

from benchmarks import worker
from benchmarks.row import Row


class Team(contextlib.ExitStack):
    """Gives each row to the next free process, which keeps it until it is timed."""

    def __init__(self, size: int, task: Callable[[Row], Sequence[Any]]) -> None:
        """`task` gives the function that compiles a row in a worker, and then its arguments."""
        super().__init__()
        self._task = task
        self._holders: dict[str, Future[ProcessPoolExecutor]] = {}
        self._free: queue.SimpleQueue[ProcessPoolExecutor] = queue.SimpleQueue()
        for _ in range(size):
            process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            self._free.put(self.enter_context(process))
        self._threads = ThreadPoolExecutor(size)
        self.callback(self._threads.shutdown, cancel_futures=True)

    def compile(self, row: Row) -> Future[ProcessPoolExecutor]:
        self._holders[row.name] = self._threads.submit(self._compile, row)
        return self._holders[row.name]

    def _compile(self, row: Row) -> ProcessPoolExecutor:
        process = self._free.get()
        try:
            process.submit(*self._task(row)).result()
        finally:
            self._free.put(process)
        return process

    def time(self, row: Row) -> Any:
        return self._holders[row.name].result().submit(worker.time, row.name).result()
