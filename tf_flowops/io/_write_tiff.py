"""Writing TIFF stacks, in ImageJ's format wherever that can hold their numbers."""

import contextlib
import itertools
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_flowops._core.files import naming
from tf_flowops.io._frames import StackLook
from tf_flowops.io._muxer import unnamed_until_whole
from tf_flowops.io._tiff_file import Stream, tifffile

_IMAGEJ_GREYS = (np.uint8, np.uint16, np.int16, np.float32)


def write_stack(path: Path, frames: Iterable[np.ndarray], look: StackLook) -> None:
    """Writes at least one frame [H, W, C]. All have the first one's shape and type."""
    volumes = (_volume(frame, look) for frame in frames)
    with unnamed_until_whole(path) as file:
        first = next(volumes)
        samples = first.shape[4] if first.ndim == 5 else 1
        is_imagej = first.dtype in {1: _IMAGEJ_GREYS, 3: (np.uint8,)}.get(samples, ())
        # ImageJ's axes go by their places, so only others can leave some out.
        axes = {a: n for a, n in zip("ZCYXS", first.shape, strict=False) if n > 1 or a in "YX"}
        shape = first.shape if is_imagej else tuple(axes.values())
        options = look.tags | {
            "photometric": "rgb" if samples in (3, 4) else "minisblack",
            "planarconfig": "contig" if samples > 1 else None,
            "metadata": look.metadata if is_imagej else {"axes": "T" + "".join(axes)},
        }
        if "colormap" in options:
            options["photometric"] = "palette"
        with _writer(path, Stream(file, path.name), is_imagej) as writer:
            for volume in itertools.chain([first], volumes):
                if (volume.shape, volume.dtype) != (first.shape, first.dtype):
                    raise ValueError(
                        f"{path} cannot hold frames of different sizes or types: got "
                        f"{_described(volume)} after {_described(first)}"
                    )
                with naming(path):
                    writer.write(volume.reshape(shape), contiguous=True, **options)


@contextlib.contextmanager
def _writer(path: Path, stream: Stream, is_imagej: bool) -> Iterator[Any]:
    with naming(path):
        writer = tifffile().TiffWriter(stream, imagej=is_imagej, bigtiff=not is_imagej, ome=False)
    yield writer
    with naming(path), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*truncating ImageJ")  # as ImageJ does above 4 GB
        writer.close()


def _volume(frame: np.ndarray, look: StackLook) -> np.ndarray:
    """[planes, channels, H, W], with a last axis if there are colours."""
    if look.levels:
        frame = look.levels.to_numbers(frame)
    volume = frame.reshape(*frame.shape[:2], look.planes, look.channels, -1).transpose(
        2, 3, 0, 1, 4
    )
    return volume[..., 0] if volume.shape[-1] == 1 else volume


def _described(volume: np.ndarray) -> str:
    return f"{volume.shape[3]}x{volume.shape[2]} in {volume.dtype}"
