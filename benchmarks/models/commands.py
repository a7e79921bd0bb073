"""Jobs in a process of their own, timed from outside: from its start to its exit."""

import os
import re
import subprocess
import sys
import time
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
    variables = {"PYTHONUNBUFFERED": "1"} | ({"TF_FLOWOPS_CACHE": str(cache)} if cache else {})
    command, start = [sys.executable, *arguments], time.perf_counter()
    first, rate, said = None, None, b""
    with subprocess.Popen(
        command,
        bufsize=0,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | variables,
    ) as process:
        # Not by lines, since a progress bar ends its line only when it draws the next.
        while process.stdout and (more := process.stdout.read(1 << 16)):
            said += more
            if not first and (shown := re.search(rb"\| ([1-9]\d*)/(\d+) ", said)):
                first = time.perf_counter(), int(shown[2]) - int(shown[1])
            if first and not rate and b"Wrote" in said:
                rate = first[1] / (time.perf_counter() - first[0])
    if process.returncode:
        raise RuntimeError(f"{command} failed: {said[-2000:].decode(errors='replace')}")
    return Timed(time.perf_counter() - start, rate)


def built_library() -> str:
    """The folder of the kernels, which an empty cache must not build again."""
    script = "from tf_flowops import _native; print(_native.path.parent)"
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    return done.stdout.decode().strip()
