"""Jobs in a process of their own, timed from outside: from its start to its exit."""

import contextlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

OURS, PEER = ("-m", "tf_flowops_launcher"), ("-m", "benchmarks.models.peer")
FLOORS = {
    "ours": "import tensorflow as tf; x = tf.zeros([3, 3, 8, 8]); "
    "tf.nn.conv2d(x, x, 1, 'SAME').numpy()",
    "eager": "import torch; x = torch.zeros(8, 8, 3, 3); "
    "x = x.cuda() if torch.cuda.is_available() else x; torch.conv2d(x, x).cpu()",
}


class Timed(NamedTuple):
    seconds: float
    rate: float | None  # pairs a second, from the first that the progress bar shows to "Wrote"


def timed(*arguments: str | Path, cache: Path | None = None) -> Timed:
    start, first, rate, said = time.perf_counter(), None, None, ""
    with _running(arguments, cache) as process:
        for said in process.stdout or ():
            if not first and (shown := re.search(r"\| ([1-9]\d*)/(\d+) ", said)):
                first = time.perf_counter(), int(shown[2]) - int(shown[1])
            if first and said.startswith("Wrote"):
                rate = first[1] / (time.perf_counter() - first[0])
        if process.wait():
            raise RuntimeError(f"{process.args!r} failed: {said}")
    return Timed(time.perf_counter() - start, rate)


def seconds_until(words: str, *arguments: str | Path, cache: Path) -> float:
    start, said = time.perf_counter(), ""
    with _running(arguments, cache) as process:
        for said in process.stdout or ():
            if words in said:
                return time.perf_counter() - start
    raise RuntimeError(f"{process.args!r} ended early: {said}")


@contextlib.contextmanager
def _running(arguments: tuple[str | Path, ...], cache: Path | None) -> Iterator[subprocess.Popen]:
    variables = {"PYTHONUNBUFFERED": "1"} | ({"TF_FLOWOPS_CACHE": str(cache)} if cache else {})
    with subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | variables,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def built_library() -> str:
    """The folder of the kernels, which an empty cache must not build again."""
    script = "from tf_flowops import _native; print(_native.path.parent)"
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().strip()
