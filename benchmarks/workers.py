"""Compiles rows in several processes at once, then times them one at a time.

Compiling the baselines takes far longer than timing them.
"""

import importlib
import multiprocessing
import pkgutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

import tensorflow as tf

from benchmarks import rows as row_modules
from benchmarks.row import Row
from benchmarks.trial import Result, Settings, Trial

_trials: dict[str, Trial] = {}  # of this worker


def all_rows(gpu: bool) -> Iterator[Row]:
    for module in pkgutil.iter_modules(row_modules.__path__):
        yield from importlib.import_module(f"{row_modules.__name__}.{module.name}").rows(gpu)


def _compile(names: Sequence[str], settings: Settings, deterministic: bool) -> None:
    for gpu in tf.config.list_physical_devices("GPU"):
        tf.config.experimental.set_memory_growth(gpu, True)
    if deterministic:
        tf.config.experimental.enable_op_determinism()
    for row in all_rows(settings.gpu):
        if row.name in names:
            _trials[row.name] = Trial(row, settings)
            _trials[row.name].compile()


def _time(name: str) -> Result:
    return _trials.pop(name).time()


def measure(
    rows: Sequence[Row], settings: Settings, deterministic: bool, jobs: int
) -> Iterator[Result]:
    """A worker ends after its turn, and so leaves its memory to the large rows, which come last."""
    large = [row.name for row in rows if row.large and settings.baselines]
    small = [row.name for row in rows if row.name not in large]
    shares = [*filter(None, (small[first::jobs] for first in range(jobs))), *([n] for n in large)]
    spawn = multiprocessing.get_context("spawn")
    workers = [(ProcessPoolExecutor(1, spawn), names) for names in shares]
    for job in [pool.submit(_compile, names, settings, deterministic) for pool, names in workers]:
        job.result()
    for pool, names in workers:
        with pool:
            yield from pool.map(_time, names)
