"""All that a run needs to go on, as one safetensors file."""

import collections
import dataclasses
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from tf_flowops.io import FileFormatError


@dataclasses.dataclass
class Checkpoint:
    """
    Attributes:
        identity: what the run is, as `_identity.describe` tells it.
        row: its row of the learning curve, without the validation.
        arrays: the values of the learner's variables.
        model: the content of `last.keras`, which has the average of the weights if there is one.
        saved: the digest of that model's weights.
        rate: the optimizer's own learning rate as it was given, before any callback changed it.
        callbacks: what they have counted.
        ends_epoch: the callbacks have yet to be told of this checkpoint.
        stops: a callback has stopped the run here.
    """

    identity: dict[str, Any]
    step: int
    seconds: float
    row: dict[str, float]
    arrays: dict[str, list[np.ndarray]]
    model: bytes
    saved: str | None = None
    rate: float | None = None
    callbacks: list[Any] = dataclasses.field(default_factory=list)
    ends_epoch: bool = False
    stops: bool = False

    def to_bytes(self) -> bytes:
        record = {
            name: value for name, value in vars(self).items() if name not in ("arrays", "model")
        }
        tensors = {
            f"{group}/{number}": np.asarray(array, order="C")
            for group, arrays in self.arrays.items()
            for number, array in enumerate(arrays)
        }
        tensors |= {
            "record": _as_array(json.dumps(record).encode()),
            "model": _as_array(self.model),
        }
        return safetensors.numpy.save(tensors | {"checksum": _checksum(tensors)})

    @classmethod
    def from_tensors(cls, tensors: dict[str, np.ndarray], path: Path) -> "Checkpoint":
        if not np.array_equal(tensors.pop("checksum", None), _checksum(tensors)):  # type: ignore[arg-type]
            raise damaged(path, "its checksum is wrong")
        record, model = (tensors.pop(name).tobytes() for name in ("record", "model"))
        sizes = collections.Counter(name.partition("/")[0] for name in tensors)
        arrays = {group: [tensors[f"{group}/{n}"] for n in range(sizes[group])] for group in sizes}
        return cls(**json.loads(record), arrays=arrays, model=model)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    try:
        return safetensors.numpy.load_file(path)
    except safetensors.SafetensorError as error:
        raise damaged(path, str(error)) from error


def damaged(path: Path, reason: str) -> FileFormatError:
    return FileFormatError(
        f"{path} is damaged ({reason}), so nothing was changed: restore it from a copy, or start "
        f"from {path.with_name('last.keras')} in another folder"
    )


def digest(arrays: Iterable[np.ndarray]) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(f"{array.dtype}{array.shape}".encode())
        total.update(array.tobytes())
    return total.hexdigest()


def _checksum(tensors: dict[str, np.ndarray]) -> np.ndarray:
    names = sorted(tensors)
    listed = _as_array(" ".join(names).encode())
    return _as_array(digest([listed, *map(tensors.__getitem__, names)]).encode())


def _as_array(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)
