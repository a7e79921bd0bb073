"""The frames in a tree of folders, in an order that their names leave no doubt about."""

import collections
import re
import warnings
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from tf_flowops._core.files import PathLike
from tf_flowops.io import IMAGE_EXTENSIONS, FileFormatError

_UNREADABLE_PICTURES = (
    *(".avif", ".dng", ".dpx", ".exr", ".gif", ".hdr", ".heic", ".heif", ".jfif", ".jp2", ".jxl"),
    *(".pam", ".pbm", ".pnm", ".psd", ".tga"),
)
_DEEPEST = 64
_WHOLE_NUMBER = r"(\d+)"
# A hyphen is a sign only where it cannot be joining two words.
_ANY_NUMBER = r"((?:(?<![^_ =])-)?\d+(?:\.\d+)?(?:e[-+]\d{2}(?!\d))?)"


def clips(folder: PathLike, least: int = 2) -> list[list[Path]]:
    """The ordered frames of each folder in and below `folder` that has at least `least`."""
    found = [clip for files in _walk(check_folder(folder)) if (clip := _in_order(files))]
    short = [clip for clip in found if len(clip) < least]
    if len(short) == len(found):
        raise FileNotFoundError(
            f"neither {folder} nor a folder in it holds {least} or more frames "
            f"({', '.join(IMAGE_EXTENSIONS)})"
        )
    for clip in short:
        warnings.warn(
            f"{clip[0]} is left out, since its folder holds fewer than {least} frames", stacklevel=1
        )
    return [clip for clip in found if len(clip) >= least]


def image_files(folder: PathLike) -> list[Path]:
    """The images in and below `folder`, whatever their names."""
    return [path for files in _walk(check_folder(folder)) for path in files if _is_image(path)]


def check_folder(folder: PathLike) -> Path:
    if not Path(folder).is_dir():
        raise FileNotFoundError(f"{folder} is not a folder")
    return Path(folder)


def _walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[list[Path]]:
    """The files of each folder in natural order, through links, and without what is hidden."""
    if folder.resolve() in above:  # a link back up, to frames that have been listed
        return
    if len(above) > _DEEPEST:
        raise ValueError(f"{above[0]} has folders more than {_DEEPEST} levels deep")
    entries = [path for path in folder.iterdir() if not path.name.startswith(".")]
    entries.sort(key=lambda path: (_parts(_WHOLE_NUMBER, path.name), path.name))
    for path in entries:
        if not path.exists() and (_is_image(path) or not path.suffix[1:].isalpha()):
            raise FileNotFoundError(f"{path} is a link to nothing")
    yield [path for path in entries if not path.is_dir()]
    for path in filter(Path.is_dir, entries):
        yield from _walk(path, (*above, folder.resolve()))


def _in_order(files: list[Path]) -> list[Path]:
    """The frames among one folder's files."""
    frames = list(filter(_is_image, files))
    parts = {path: _parts(_WHOLE_NUMBER, path.stem) for path in frames}
    is_numbered = len({each[1::2] for each in parts.values() if each[1:]}) > 1
    places = collections.defaultdict(list)
    for path in frames:
        # Where the numbers set the order, left_1 and right_1 are of two sequences.
        numbers = parts[path][1::2] if is_numbered else ()
        places[numbers or parts[path]].append(path)
    for first, second, *_ in (paths for paths in places.values() if len(paths) > 1):
        raise ValueError(
            f"{first} and {second.name} claim the same place in the clip: keep one of them, or "
            "give each sequence a folder of its own"
        )

    by_decimals = sorted(frames, key=lambda path: _parts(_ANY_NUMBER, path.stem))
    frames.sort(key=parts.__getitem__)
    for one, other in zip(frames, by_decimals, strict=True):
        if one != other:
            raise ValueError(
                f"the order of {one} and {other.name} is ambiguous, since it changes if their "
                "numbers are read with signs and decimals: number the frames 1, 2, 3"
            )

    patterns, stems = {each[::2] for each in parts.values()}, {path.stem for path in frames}
    for path in files:
        is_missed = path.suffix.lower() in _UNREADABLE_PICTURES and path.stem not in stems
        if is_missed and _parts(_WHOLE_NUMBER, path.stem)[::2] in patterns:
            raise FileFormatError(
                f"{path} is named like the frames beside it, but a frame must end in "
                f"{', '.join(IMAGE_EXTENSIONS)}"
            )
    return frames


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_EXTENSIONS


def _parts(number: str, name: str) -> tuple[str | Decimal, ...]:
    """Text and numbers in turn, so that 2 sorts before 10."""
    parts = re.split(number, name.lower())
    return tuple(Decimal(part) if index % 2 else part for index, part in enumerate(parts))
