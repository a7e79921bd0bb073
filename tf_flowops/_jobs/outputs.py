"""Keeps results away from inputs, and from the results of other jobs."""

import contextlib
import hashlib
import json
import os
import re
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import filelock
import keras

from tf_flowops import io, models
from tf_flowops._core.files import write_atomically
from tf_flowops._jobs.footage import Footage

RECORD = ".tf-flowops.json"
_LOCK = ".tf-flowops.lock"
_OF_THE_CONFIG = "model's "
_NUMBER = r"\d{6}|[1-9]\d{6}"


def check_targets(targets: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuses to write twice to one file, or over an input, by whatever name or link."""
    protected = {_identity(path) for path in inputs if path and path.exists()}
    taken = set()
    for target in filter(None, targets):
        if target.exists() and _identity(target) in protected:
            raise ValueError(f"{target} is also an input: choose another output")
        if (place := os.path.realpath(target)) in taken:
            raise ValueError(f"{target} would be written twice: choose another output")
        taken.add(place)


def describe(footage: Footage, estimator: models.Estimator) -> dict[str, Any]:
    """What every result of a job depends on."""
    model, video = estimator.model, footage.video
    states = ((path.resolve(), path.stat()) for path in footage.files)
    weights = (weight.tobytes() for weight in model.get_weights())
    config = _without_names(keras.saving.serialize_keras_object(model.get_config()))
    config.pop("iterations", None)
    return {
        "source": _digest(repr((path, s.st_size, s.st_mtime_ns)).encode() for path, s in states),
        "model": _digest([type(model).__name__.encode(), *weights]),
        **{_OF_THE_CONFIG + key: _digest([repr(config[key]).encode()]) for key in config},
        "--iterations": getattr(model, "iterations", None),
        "--scale": estimator.scale,
        "--start or --end": f"{video.start} to {video.end}" if video else None,
        "--channel": footage.view.channel,
        "--plane": footage.view.plane,
    }


def _without_names(config: Any) -> Any:
    """Keras numbers the names of layers as they are made, and they change no result."""
    if isinstance(config, dict):
        ignored = (
            () if config.keys() == {"name"} else ("name", "shared_object_id")
        )  # not a policy's
        return {key: _without_names(value) for key, value in config.items() if key not in ignored}
    return list(map(_without_names, config)) if isinstance(config, list | tuple) else config


class Folder:
    """A folder for a clip's results, which records the job that they belong to.

    Making one only checks. Nothing changes on disk before the first result is ready. From then on,
    and until its context ends, no other command can write there.

    Args:
        job: what the results depend on, as JSON.
        names: what the results' names start with, or None for numbers.
        endings: what follows each name.
        overwrite: deletes the recorded job's results, and other files with this job's names.
        is_clip: whether the results are a clip, which any other image there would join.
    """

    def __init__(
        self,
        path: Path,
        footage: Footage,
        job: dict[str, Any],
        names: Sequence[str] | None,
        endings: Sequence[str],
        overwrite: bool,
        is_clip: bool = False,
    ) -> None:
        self.path, self._inputs = path, footage.files
        self._overwrite, self._is_clip, self._is_claimed = overwrite, is_clip, False
        self._lock = filelock.FileLock(path / _LOCK, blocking=False, thread_local=False)
        self._claiming = threading.Lock()
        job = {**job, "choice of outputs": sorted(endings)}
        self._record = {"job": job, "names": names and list(names), "endings": list(endings)}
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path} is a file, but a clip's results need a folder")
        if any(ending.endswith(io.IMAGE_EXTENSIONS) for ending in endings):
            self._check_apart_from(footage)
        check_targets([path / (n + ending) for n in names or () for ending in endings], [])

        self._recorded = _read_record(path / RECORD)
        self.resumes = bool(self._recorded) and not self._differences() and not overwrite
        self._stale()

    def __enter__(self) -> "Folder":
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock.is_locked:
            (self.path / _LOCK).unlink(missing_ok=True)
        self._lock.release(force=True)

    def has(self, name: str) -> bool:
        """Whether an earlier run of this job finished that file."""
        file = self.path / name
        # A power cut can leave a file that has its name but no content.
        return self.resumes and file.is_file() and file.stat().st_size > 0

    def claim(self, name: str) -> Path:
        """The path to write a result to. Any thread may ask."""
        with self._claiming:
            if not self._is_claimed:
                self._take()
            self._is_claimed = True
        return self.path / name

    def _take(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(filelock.Timeout):
            self._lock.acquire()
        if not self._lock.is_locked or _read_record(self.path / RECORD) != self._recorded:
            raise BlockingIOError(f"another command is writing to {self.path}: name another folder")
        for file in self._stale():
            file.unlink(missing_ok=True)
        if self._recorded != self._record:
            write_atomically(self.path / RECORD, json.dumps(self._record).encode(), durable=True)

    def _stale(self) -> list[Path]:
        """The files that must go first, if the job may go ahead."""
        theirs = self._files(self._recorded) if self._recorded else []
        known = sorted({*self._files(self._record), *theirs})
        check_targets(known, self._inputs)
        if known and not (self.resumes or self._overwrite):
            what = "command" if theirs and "command" in self._differences() else None
            conflict = (
                f"holds the results of a job with another {what or ', '.join(self._differences())}"
                if theirs
                else f"is not empty: it holds {known[0]}, a name that this job would write"
            )
            raise FileExistsError(
                f"{self.path} {conflict}: name another folder, or use --overwrite"
            )
        for file in set(self.path.glob("[!.]*")).difference(known) if self._is_clip else ():
            if file.suffix.lower() in io.IMAGE_EXTENSIONS:
                raise FileExistsError(
                    f"{self.path} is not empty, and {file.name} would mix with the new frames: "
                    "move it, or name another folder"
                )
        return [] if self.resumes else known

    def _differences(self) -> list[str]:
        """A config may gain arguments with a release, and older records hold none of it."""
        ours: Any = self._record["job"]
        theirs = self._recorded["job"]
        compared = (key for key in ours if key in theirs or not key.startswith(_OF_THE_CONFIG))
        return [key for key in compared if theirs.get(key) != ours[key]]

    def _files(self, record: dict[str, Any]) -> list[Path]:
        """Those here that the job of `record` would write."""
        endings = record["endings"]
        if record["names"] is not None:
            files = (self.path / (name + ending) for name in record["names"] for ending in endings)
            return list(filter(os.path.lexists, files))
        numbered = re.compile(f"(?:{_NUMBER})(?:{'|'.join(map(re.escape, endings))})")
        return [file for file in self.path.glob("*") if numbered.fullmatch(file.name)]

    def _check_apart_from(self, footage: Footage) -> None:
        if not footage.source.is_dir():
            return
        folders = {footage.source, *(file.parent for file in footage.files)}
        if any(self.path.resolve().is_relative_to(folder.resolve()) for folder in folders):
            raise ValueError(
                f"pictures in {self.path} would be mixed with the frames of {footage.source}"
            )


def _read_record(path: Path) -> dict[str, Any]:
    """Empty unless it is whole, and names nothing outside its folder."""
    try:
        record = json.loads(path.read_bytes())
        names = ["0"] if record["names"] is None else record["names"]
        files = (Path(name + ending) for name in names for ending in record["endings"])
        is_inside = not any(file.is_absolute() or ".." in file.parts for file in files)
        return record if is_inside and isinstance(record["job"], dict) else {}
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return {}


def _identity(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _digest(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
