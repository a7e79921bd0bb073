"""Text files that people edit: lists of pairs, and FlyingChairs' split."""

import csv
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_flowops.data._pairs import Pair
from tf_flowops.io import FLOW_EXTENSIONS, IMAGE_EXTENSIONS, FileFormatError

_CHAIRS_SPLITS = {"1": "training", "2": "validation"}
_COLUMN_EXTENSIONS = (IMAGE_EXTENSIONS, IMAGE_EXTENSIONS, FLOW_EXTENSIONS)
_DELIMITERS = {"\t": "tabs", ";": "semicolons", ",": "commas", " ": "spaces"}
_FRAME_NAME = re.compile(rf"(?i)({'|'.join(map(re.escape, IMAGE_EXTENSIONS))})\b")


def read_chairs_split(path: Path) -> list[str]:
    """The split of each pair, in order."""
    splits = []
    for number, line in enumerate(map(str.strip, _lines(path)), start=1):
        if line in _CHAIRS_SPLITS:
            splits.append(_CHAIRS_SPLITS[line])
        elif line:
            raise FileFormatError(
                f"{path}, line {number}: expected 1 (training) or 2 (validation), got {line!r}"
            )
    return splits


def read_pair_list(path: Path) -> list[Pair]:
    """The pairs that a list names, all of whose files exist."""
    lines = _lines(path)
    tables = {delimiter: list(_rows(path, lines, delimiter)) for delimiter in _DELIMITERS}
    # The delimiter is the one that finds the most pairs, or else the most frames.
    delimiter = max(tables, key=lambda each: _fit([names for _, names in tables[each]]))
    pairs: list[Pair] = []
    heading: list[str] = []
    for where, names in tables[delimiter]:
        if any("\n" in name and _FRAME_NAME.search(name) for name in names):
            raise FileFormatError(f"{where}: a quote is not closed, and takes in the next rows")
        lowered = [name.lower() for name in names]
        if not pairs and (_names_columns(lowered) or not any(map(_is_file_name, names))):
            heading = heading if _names_columns(heading) else lowered
            continue
        if _names_columns(heading):
            row = dict(zip(heading, names, strict=False))
            names = [row.get(column, "") for column in ("first", "second", "flow")]
        elif names[0].isdecimal() or heading[:1] == [""]:  # the index that pandas writes
            names = names[1:]
        while names and not names[-1]:
            names.pop()
        if len(names) not in (2, 3):
            raise FileFormatError(
                f"{where}: expected 'first second' or 'first second flow', got {len(names)} "
                f"field(s): {names}. This list is separated by {_DELIMITERS[delimiter]}, so use "
                "them in every row, and quote a name that holds one"
            )
        files: list[Any] = [path.parent / name for name in names]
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


def _lines(path: Path) -> list[str]:
    """Each line with its end. Comments are left blank."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FileFormatError(f"{path} is not UTF-8 text: save it as UTF-8") from error
    lines = (line.strip(" ") for line in text.split("\n"))
    return ["\n" if _is_comment(path, line) else f"{line}\n" for line in lines]


def _is_comment(path: Path, line: str) -> bool:
    """A line that starts with #, unless that starts the name of a frame, or of a column."""
    if not line.lstrip().startswith("#"):
        return False
    if frame := _FRAME_NAME.search(line):
        return not os.path.isfile(path.parent / line[: frame.end()])  # noqa: PTH113
    return not re.match(r"(?i)#[\t;,].*\bfirst\b", line)


def _rows(path: Path, lines: list[str], delimiter: str) -> Iterator[tuple[str, list[str]]]:
    """The fields of each row that has any, after its place for messages."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for fields in reader:
            # A list that was written on Windows is read under WSL.
            names = [field.strip().replace("\\", "/") for field in fields]
            if any(names):
                yield f"{path}, line {number}", names
            number = reader.line_num + 1
    except csv.Error as error:
        raise FileFormatError(f"{path}, line {number}: {error}") from error


def _fit(rows: list[list[str]]) -> tuple[int, int]:
    frames = [sum(name.lower().endswith(IMAGE_EXTENSIONS) for name in row) for row in rows]
    return sum(count >= 2 for count in frames), sum(frames)


def _names_columns(names: list[str]) -> bool:
    return {"first", "second"} <= set(names)


def _is_file_name(name: str) -> bool:
    return Path(name).suffix[1:].isalpha() or bool(_FRAME_NAME.search(name))
