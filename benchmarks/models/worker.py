"""Holds prepared jobs in a process that imports TensorFlow or PyTorch, but never both."""

import pkgutil
from typing import Any

from benchmarks.models import job

_measures: job.Measures = {}


def prepare(function: str, *arguments: Any) -> list[str]:
    _measures.update(pkgutil.resolve_name(f"{__package__}.{function}")(*arguments))
    return list(_measures)


def measure(row: str) -> float:
    return _measures[row]()
