"""Text files that people edit: lists of pairs, and FlyingChairs' split."""

import csv
from collections.abc import Iterator
from pathlib import Path

from tf_flowops.data._pairs import Pair
from tf_flowops.io import FLOW_EXTENSIONS, IMAGE_EXTENSIONS, FileFormatError

_CHAIRS_SPLITS = {"1": "training", "2": "validation"}
_COLUMN_EXTENSIONS = (IMAGE_EXTENSIONS, IMAGE_EXTENSIONS, FLOW_EXTENSIONS)


def read_chairs_split(path: Path) -> list[str]:
    """The split of each pair, in order."""
    splits = []
    for where, line in _lines(path):
        if line not in _CHAIRS_SPLITS:
            raise FileFormatError(f"{where}: expected 1 (training) or 2 (validation), got {line!r}")
        splits.append(_CHAIRS_SPLITS[line])
    return splits


def read_pair_list(path: Path) -> list[Pair]:
    """The pairs that a list names, all of whose files exist."""
    pairs: list[Pair] = []
    heading: list[str] = []
    for where, line in _lines(path):
        names = _fields(where, line)
        if not any(names):
            continue
        if not pairs and not any(Path(name).suffix[1:].isalpha() for name in names):
            heading = [name.lower() for name in names]
            continue
        if {"first", "second"} <= set(heading):
            row = dict(zip(heading, names, strict=False))
            names = [row.get(column, "") for column in ("first", "second", "flow")]
        while names and not names[-1]:
            names.pop()
        if len(names) not in (2, 3):
            raise FileFormatError(
                f"{where}: expected 'first second' or 'first second flow', got {len(names)} "
                f"field(s) in {line!r}; quote a name that holds a space, comma or semicolon"
            )
        files = [path.parent / name for name in names]
        for name, file, extensions in zip(names, files, _COLUMN_EXTENSIONS, strict=False):
            if file.suffix.lower() not in extensions:
                raise FileFormatError(
                    f"{where}: the columns are first, second and flow, "
                    f"so {name!r} should end in {', '.join(extensions)}"
                )
            if not file.is_file():
                raise FileNotFoundError(f"{where}: {file} does not exist")
        pairs.append(Pair(*files))
    if not pairs:
        raise FileFormatError(f"{path} lists no pair: expected lines of 'first second [flow]'")
    return pairs


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is neither blank nor a comment, after its place for messages."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileFormatError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    for number, line in enumerate(map(str.strip, text.split("\n")), start=1):
        if line and not line.startswith("#"):
            yield f"{path}, line {number}", line


def _fields(where: str, line: str) -> list[str]:
    unquoted = "".join(line.split('"')[::2])
    delimiter = next((mark for mark in "\t;," if mark in unquoted), " ")
    try:
        fields = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise FileFormatError(f"{where}: {error}") from error
    # A list that was written on Windows is read under WSL.
    return [field.strip().replace("\\", "/") for field in fields]
