"""Takes rows through compiling and timing, in processes of their own."""

import concurrent.futures
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from benchmarks import main_rows, worker
from benchmarks.method import Timings
from benchmarks.peers import Example
from benchmarks.row import Row
from benchmarks.team import Team
from benchmarks.trial import Result, Settings

Results = Iterator[tuple[Row, Result, Timings]]  # the last are the peers'


def example(row: Row) -> Example:
    inputs = row.inputs()
    expected = tf.nest.flatten(row.function(*inputs))[0]
    watched = list(range(len(inputs)) if row.watched is None else row.watched)
    options = getattr(row.function, "keywords", {})
    return Example(row.op, options, [x.numpy() for x in inputs], watched, expected.numpy())


class Run:
    def __init__(self, settings: Settings, torch_compile: bool) -> None:
        self.settings, self.torch_compile = settings, torch_compile
        self.failed: list[str] = []
        wanted = settings.baselines and settings.table == "float32"
        self.peers_run = wanted and bool(importlib.util.find_spec("torch"))

    def results(self, rows: Sequence[Row], jobs: int) -> Results:
        """A process keeps its memory until it ends, so each large row gets a new one, alone."""
        large = [row for row in rows if row.large and self.settings.baselines]
        yield from self._in_new_processes([row for row in rows if row not in large], jobs)
        for row in large:
            yield from self._in_new_processes([row], 1)

    def _in_new_processes(self, rows: Sequence[Row], jobs: int) -> Results:
        """A lone worker holds one row at a time. Several compile all before any is timed."""
        with Team(jobs, self._our_task) as ours, Team(-(-jobs // 2), self._peer_task) as peers:
            for batch in [rows] if jobs > 1 else [[row] for row in rows]:
                with_peers = [r for r in batch if self.peers_run and main_rows.has_peers(r.name)]
                concurrent.futures.wait(
                    [*map(ours.compile, batch), *map(peers.compile, with_peers)]
                )
                for row in batch:
                    if result := self._attempt(ours, row):
                        theirs = self._attempt(peers, row) if row in with_peers else None
                        yield row, result, theirs or {}

    def _our_task(self, row: Row) -> tuple[Any, ...]:
        return worker.compile_ours, row.name, self.settings

    def _peer_task(self, row: Row) -> tuple[Any, ...]:
        return worker.compile_peers, row.name, example(row), self.settings.gpu, self.torch_compile

    def _attempt(self, team: Team, row: Row) -> Any:
        """A row that runs out of memory, say, should not cost the others' results."""
        try:
            return team.time(row)
        except Exception as error:
            self.failed.append(row.name)
            print(f"{row.name}: {error.__cause__ or error}", file=sys.stderr, flush=True)
            return None
