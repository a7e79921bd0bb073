"""Keeps traces on disk for the next process."""

import contextlib
import functools
import hashlib
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tf_flowops import _native
from tf_flowops._core.files import write_atomically
from tf_flowops._engine.functions import Function, from_bytes
from tf_flowops._native.xla import drop_oldest

_MOST_BYTES = 256 << 20


def read(key: Hashable, variables: Sequence[tf.Variable]) -> Function | None:
    with contextlib.suppress(OSError, ImportError):
        return from_bytes(_path(key).read_bytes(), variables)
    return None


def write(key: Hashable, function: Any, variables: Sequence[tf.Variable]) -> None:
    """Without a cache folder that can be written, each process traces for itself."""
    with contextlib.suppress(OSError, ImportError):
        if content := function.to_bytes(variables):
            write_atomically(path := _path(key), content)
            drop_oldest(path.parent.glob("*.trace"), _MOST_BYTES)


def _path(key: Hashable) -> Path:
    name = hashlib.sha256(repr((key, _code())).encode()).hexdigest()[:32]
    return _native.cache_folder() / "traces" / f"{name}.trace"


@functools.cache
def _code() -> Any:
    sources = [_native.path, *sorted(Path(__file__).parents[1].rglob("*.py"))]
    states = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in sources]
    gpus = len(tf.config.get_visible_devices("GPU"))
    return states, gpus, tf.version.GIT_VERSION, tf.__version__, keras.__version__
