"""Gathers the frames of a clip into batches."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tf_flowops._core.arguments import TensorLike
from tf_flowops.models._estimator.frames import as_batch, copy_of, empty_batch, sent_type


class Batch(NamedTuple):
    """The frames that end successive pairs. Spare places repeat the last, to keep one shape."""

    opening: np.ndarray | None  # the clip's first frame, in its first batch
    frames: np.ndarray
    notes: list[Any]  # what came with each frame
    start: int  # how many pairs came before

    def padded(self) -> "Batch":
        self.frames[len(self.notes) :] = self.frames[len(self.notes) - 1]
        return self


def batches(
    noted_frames: Iterable[tuple[TensorLike, Any]], batch_size: Callable[[np.ndarray], int]
) -> Iterator[Batch]:
    """Each frame is copied at once, since a reader may use its array again."""
    batch, opening, size = None, None, None
    try:
        for number, (given, note) in enumerate(noted_frames):
            frame = _one_frame(given, number, size)
            if size is None:
                opening, size = copy_of(frame), frame.shape[1:3]
                continue
            layout = frame.shape[-1], sent_type(frame)
            if batch and layout != (batch.frames.shape[-1], batch.frames.dtype):
                yield batch.padded()
                batch = None
            if batch is None:
                batch = Batch(opening, empty_batch(frame, batch_size(frame)), [], number - 1)
                opening = None
            batch.frames[len(batch.notes)] = frame[0]
            batch.notes.append(note)
            if len(batch.notes) == len(batch.frames):
                yield batch
                batch = None
    except Exception:
        if batch and batch.notes:
            yield batch.padded()
        raise
    if batch:
        yield batch.padded()


def _one_frame(given: TensorLike, number: int, size: tuple[int, ...] | None) -> np.ndarray:
    frame = as_batch(given, f"frame {number}")
    if len(frame) > 1:
        raise ValueError(f"frame {number} must be one frame, got shape {frame.shape}")
    if size not in (None, frame.shape[1:3]):
        raise ValueError(
            f"the frames differ in size: frame {number} is {frame.shape[1:3]}, and those before "
            f"it are {size}"
        )
    return frame
