"""Our jobs on the command line, timed from outside by what the commands print."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import av

from benchmarks.models import job

_READ_AHEAD = 48  # pairs, more than a command has under way at any time


class Command:
    """A running `tf-flowops`, which `stack` ends."""

    def __init__(self, stack: contextlib.ExitStack, *arguments: str | Path, **variables: str):
        self.process = stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-m", "tf_flowops_launcher", *arguments],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                env=os.environ | {"PYTHONUNBUFFERED": "1", "TQDM_MININTERVAL": "0.02"} | variables,
            )
        )
        stack.callback(self.process.kill)

    def wait_for(self, pattern: str) -> re.Match[str]:
        said = ""
        for line in self.process.stdout or ():
            if found := re.search(pattern, line):
                return found
            said += line
        raise RuntimeError(f"{self.process.args!r} ended early:\n{said[-2000:]}")

    def wait_for_pair(self, number: int) -> tuple[int, int]:
        """How many pairs are done once the progress bar reaches `number`, and how many will be."""
        while True:
            done, total = map(int, self.wait_for(r"\| (\d+)/(\d+) ").groups())
            if done >= number:
                return done, total


def write_footage(path: Path, pairs: int) -> None:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "veryfast", "crf": "18"})
        stream.codec_context.height, stream.codec_context.width = job.FULL_HD
        for frame in job.footage(job.FULL_HD, pairs + 1):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())


def on_video(stack: contextlib.ExitStack, row: str, video: Path, model: str) -> job.Measures:
    """Starts the command, and holds it at its first result until its turn comes."""
    arguments: list[str | Path] = {  # type: ignore[assignment]
        job.TO_FILES: ["estimate", video, "--output", video.with_name("flow")],
        job.TO_VIDEO: ["estimate", video, "--picture", video.with_name("flow.mp4")],
        job.INTERPOLATE: ["interpolate", video, "--output", video.with_name("slow.mp4")],
    }[row]
    command = Command(stack, *arguments, "--model", model)
    held_at, total = command.wait_for_pair(1)
    command.process.send_signal(signal.SIGSTOP)

    def rate() -> float:
        command.process.send_signal(signal.SIGCONT)
        done, _ = command.wait_for_pair(held_at + min(_READ_AHEAD, total // 4))
        start = time.perf_counter()
        command.wait_for("^Wrote")
        return (total - done) / (time.perf_counter() - start)

    return {row: rate}


def training_starts(folder: Path) -> Iterator[tuple[str, float]]:
    """Seconds to the first step: with an empty cache of XLA's programs, and then with theirs."""
    cache = f"--tf_xla_persistent_cache_directory={folder / 'programs'}"
    for number, row in enumerate([job.FIRST_TRAINING, job.LATER_TRAINING]):
        with contextlib.ExitStack() as stack:
            start = time.perf_counter()
            run = folder / f"run{number}"
            Command(stack, "train", "--output", run, TF_XLA_FLAGS=cache).wait_for("first step")
            seconds = time.perf_counter() - start
        yield row, seconds
