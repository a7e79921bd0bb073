"""Keeps results away from inputs, and from the results of other jobs."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tf_flowops import io, models
from tf_flowops._core.files import write_atomically
from tf_flowops._jobs.footage import Footage

RECORD = ".tf-flowops.json"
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
    return {
        "source": _digest(repr((path, s.st_size, s.st_mtime_ns)).encode() for path, s in states),
        "model": _digest([type(model).__name__.encode(), *weights]),
        "--iterations": getattr(model, "iterations", None),
        "--scale": estimator.scale,
        "--start or --end": f"{video.start} to {video.end}" if video else None,
    }


class Folder:
    """A folder for a clip's results, which records the job that they belong to.

    Making one only checks. Nothing changes on disk before the first result is ready.

    Args:
        job: what the results depend on, as JSON.
        names: what the results' names start with, or None for numbers.
        endings: what follows each name.
        overwrite: deletes the recorded job's results, and other files with this job's names.
    """

    def __init__(
        self,
        path: Path,
        footage: Footage,
        job: dict[str, Any],
        names: Sequence[str] | None,
        endings: Sequence[str],
        overwrite: bool,
    ) -> None:
        self.path, self._is_claimed = path, False
        job = {**job, "choice of outputs": sorted(endings)}
        self._record = {"job": job, "names": names and list(names), "endings": list(endings)}
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(f"{path} is a file, but a clip's results need a folder")
        if any(ending.endswith(io.IMAGE_EXTENSIONS) for ending in endings):
            self._check_apart_from(footage)
        check_targets([path / (n + ending) for n in names or () for ending in endings], [])

        recorded = _read_record(path / RECORD)
        ours, theirs = self._files(self._record), self._files(recorded) if recorded else []
        self.resumes = bool(recorded) and recorded["job"] == job and not overwrite
        self._stale = [] if self.resumes else sorted({*ours, *theirs})
        check_targets({*ours, *theirs}, footage.files)
        if self._stale and not overwrite:
            raise FileExistsError(
                f"{path} {self._conflict(recorded if theirs else {})}: name another folder, or "
                "use --overwrite"
            )

    def has(self, name: str) -> bool:
        """Whether an earlier run of this job finished that file."""
        file = self.path / name
        # A power cut can leave a file that has its name but no content.
        return self.resumes and file.is_file() and file.stat().st_size > 0

    def claim(self, name: str) -> Path:
        """The path to write a result to."""
        if not self._is_claimed and not self.resumes:
            for file in self._stale:
                file.unlink(missing_ok=True)
            write_atomically(self.path / RECORD, json.dumps(self._record).encode(), durable=True)
        self._is_claimed = True
        return self.path / name

    def _files(self, record: dict[str, Any]) -> list[Path]:
        """Those here that the job of `record` would write."""
        endings = record["endings"]
        if record["names"] is not None:
            files = (self.path / (name + ending) for name in record["names"] for ending in endings)
            return list(filter(os.path.lexists, files))
        numbered = re.compile(f"(?:{_NUMBER})(?:{'|'.join(map(re.escape, endings))})")
        return [file for file in self.path.glob("*") if numbered.fullmatch(file.name)]

    def _conflict(self, recorded: dict[str, Any]) -> str:
        if not recorded:
            return f"is not empty: it holds {self._stale[0]}, a name that this job would write"
        job: Any = self._record["job"]
        differing = [key for key in job if recorded["job"].get(key) != job[key]]
        what = ", ".join(differing) if "command" not in differing else "command"
        return f"holds the results of a job with another {what or 'command'}"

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
