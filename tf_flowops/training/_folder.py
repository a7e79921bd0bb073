"""The files of a run: its checkpoint, its models, its learning curve and TensorBoard's logs."""

import csv
import functools
import tempfile
from pathlib import Path
from typing import Any

import filelock
import keras
import numpy as np
import safetensors.numpy
import tensorflow as tf

from tf_flowops import viz
from tf_flowops._core.files import write_atomically
from tf_flowops.extras import import_tool
from tf_flowops.io import FileFormatError

COLUMNS = ("step", "seconds", "learning_rate", "loss", "epe", "validation_epe")


class RunFolder:
    """A context in which no other run can use the folder."""

    def __init__(self, path: Path, tensorboard: bool) -> None:
        if tensorboard:
            import_tool("tensorboard", "Logging for TensorBoard")
        self.path, self._tensorboard = path, tensorboard
        self.checkpoint = path / "checkpoint.safetensors"
        self.best, self.last = path / "best.keras", path / "last.keras"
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
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def read_state(self, fresh: list[np.ndarray]) -> list[np.ndarray]:
        """The checkpoint's arrays, which must be like `fresh`, or `fresh` if there is none."""
        if not self.checkpoint.exists():
            return fresh
        try:
            saved = safetensors.numpy.load_file(self.checkpoint)
        except safetensors.SafetensorError as error:
            raise FileFormatError(f"{self.checkpoint} is damaged: {error}") from error
        shapes = {str(index): np.shape(array) for index, array in enumerate(fresh)}
        if {key: array.shape for key, array in saved.items()} != shapes:
            raise ValueError(
                f"{self.path} holds a run of another model: resume it with the model, the frozen "
                "layers and any float16 that it began with, or choose another folder"
            )
        return [saved[key] for key in shapes]

    def write_state(self, arrays: list[np.ndarray]) -> None:
        numbered = {str(index): np.asarray(array) for index, array in enumerate(arrays)}
        write_atomically(self.checkpoint, safetensors.numpy.save(numbered))

    def write_model(self, model: keras.Model, path: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            model.save(saved := Path(scratch, path.name))
            write_atomically(path, saved.read_bytes())

    def log(self, row: dict[str, float], shown: tuple[Any, ...]) -> None:
        """Adds to the curve. `shown` is a batch's first frames, then its flows."""
        with (self.path / "curve.csv").open("a", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS)
            if not file.tell():
                writer.writeheader()
            writer.writerow({name: f"{value:.8g}" for name, value in row.items()})
        if self._tensorboard:
            with tf.device("/CPU:0"):
                self._summarise(row, *(np.asarray(batch[:2]) for batch in shown))

    def _summarise(self, row: dict[str, float], frames: np.ndarray, *flows: np.ndarray) -> None:
        longest = viz.largest_magnitude(flows[-1]) if flows else None
        pictures = [viz.flow_to_image(flow, max_magnitude=longest) for flow in flows]
        with self._writer.as_default(step=int(row["step"])):
            for name in row.keys() - {"step"}:
                tf.summary.scalar(name, row[name])
            tf.summary.image("flow", tf.concat([frames, *pictures], axis=2))

    @functools.cached_property
    def _writer(self) -> tf.summary.SummaryWriter:
        return tf.summary.create_file_writer(str(self.path / "tensorboard"))
