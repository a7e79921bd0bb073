"""What all file formats share: paths, errors, the size limit and atomic writing."""

import contextlib
import os
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import tensorflow as tf

PathLike: TypeAlias = str | os.PathLike[str]

MAX_PIXELS = 2**27  # four 8K frames


class FileFormatError(ValueError):
    """A file is cut off, damaged, or not of the format that it should have."""


def as_path(path: PathLike | tf.Tensor) -> Path:
    """A path, from text, bytes or an eager string tensor."""
    return Path(os.fsdecode(path.numpy() if isinstance(path, tf.Tensor) else path))


def extension(path: Path, supported: Collection[str], kind: str) -> str:
    """The lower-case extension of `path`, which must be one of `supported`."""
    suffix = path.suffix.lower()
    if suffix not in supported:
        raise FileFormatError(f"{path}: the name of {kind} must end in {', '.join(supported)}")
    return suffix


def check_size(path: Path, height: int, width: int, limit: int = MAX_PIXELS) -> None:
    """Refuses a size that is empty or past the limit, before any memory is spent on it."""
    if height < 1 or width < 1 or height * width > limit:
        raise FileFormatError(
            f"{path}: a size of {width}x{height} is outside the limits of 1 to {limit} pixels"
        )


def read_in_graph(read: Callable[[Any], Any], path: tf.Tensor, specs: Any) -> Any:
    """`read(path)` as a step of a graph, with results that follow the structure `specs`."""
    flat = tf.nest.flatten(specs)
    results = tf.numpy_function(
        lambda name: tf.nest.flatten(read(name)), [path], [spec.dtype for spec in flat]
    )
    shaped = [
        tf.ensure_shape(result, spec.shape)
        for result, spec in zip(tf.nest.flatten(results), flat, strict=True)
    ]
    return tf.nest.pack_sequence_as(specs, shaped)


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Makes the system's errors name `path`, and not a temporary file or none."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is complete, and is otherwise deleted.

    If `durable`, it has reached the disk by then, and so survives a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with naming(path):
            with partial.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Leaves at `path` either all of `content`, or what was there before."""
    with replacing(path, durable=durable) as file:
        file.write(content)
