"""The files of a run: its checkpoint, its models, its learning curve and TensorBoard's logs."""

import csv
import functools
import io
import itertools
import zipfile
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow as tf

from tf_flowops import viz
from tf_flowops._core.files import write_atomically
from tf_flowops.extras import import_tool

COLUMNS = (
    "step",
    "seconds",
    "learning_rate",
    "loss",
    "epe",
    "validation_epe",
    "validation_warping_error",
)


class RunFolder:
    """A context in which no other run can use the folder."""

    def __init__(self, path: Path, tensorboard: bool) -> None:
        if tensorboard:
            import_tool("tensorboard", "Logging for TensorBoard")
        self.path, self._tensorboard = path, tensorboard
        self.checkpoint = path / "checkpoint.safetensors"
        self.best, self.last = path / "best.keras", path / "last.keras"
        self._curve = path / "curve.csv"
        self._lock = filelock.FileLock(path / ".lock", blocking=False)

    def __enter__(self) -> "RunFolder":
        self.path.mkdir(parents=True, exist_ok=True)
        if not self.checkpoint.exists() and (self.best.exists() or self.last.exists()):
            raise FileExistsError(
                f"{self.path} holds models but no {self.checkpoint.name} to resume: "
                "choose another folder"
            )
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise BlockingIOError(f"another run is training in {self.path}") from None
        for left_by_a_kill in self.path.glob(".*.partial"):
            left_by_a_kill.unlink()
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def write(self, path: Path, content: bytes) -> None:
        write_atomically(path, content, durable=True)

    def is_whole(self, model: Path) -> bool:
        try:
            with zipfile.ZipFile(model) as file:
                return file.testzip() is None
        except (FileNotFoundError, zipfile.BadZipFile):
            return False

    def rows(self) -> list[dict[str, str]]:
        if not self._curve.exists():
            return []
        rows = list(csv.DictReader(self._curve.read_text("utf-8-sig").splitlines()))
        if not all((row.get("step") or "").isdecimal() and None not in row for row in rows):
            raise ValueError(f"{self._curve} is no longer as the run wrote it: move it elsewhere")
        return rows

    def log(self, row: dict[str, float], shown: tuple[Any, ...]) -> None:
        """Adds to the curve. `shown` is a batch's first frames, then its flows, or is empty."""
        if self._tensorboard:
            with tf.device("/CPU:0"):
                self._summarise(row, *(np.asarray(batch[:2]) for batch in shown))
        rows = [*self.rows(), {_as_text(name): f"{value:.9g}" for name, value in row.items()}]
        columns = dict.fromkeys(itertools.chain(COLUMNS, *rows))
        writer = csv.DictWriter(text := io.StringIO(), list(columns))
        writer.writeheader()
        writer.writerows(rows)
        self.write(self._curve, text.getvalue().encode())

    def _summarise(self, row: dict[str, float], *shown: np.ndarray) -> None:
        with self._writer.as_default(step=int(row["step"])):
            for name in row.keys() - {"step"}:
                tf.summary.scalar(name, row[name])
            if flows := shown[1:]:
                longest = viz.largest_magnitude(flows[-1])
                pictures = [viz.flow_to_image(flow, max_magnitude=longest) for flow in flows]
                tf.summary.image("flow", tf.concat([shown[0], *pictures], axis=2))

    @functools.cached_property
    def _writer(self) -> tf.summary.SummaryWriter:
        return tf.summary.create_file_writer(str(self.path / "tensorboard"))


def _as_text(name: str) -> str:
    """A spreadsheet would take some names of metrics for formulas."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@")) else name
