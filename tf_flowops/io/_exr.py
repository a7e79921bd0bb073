"""Flow in OpenEXR files, for compositors."""

from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from tf_flowops._core.files import FileFormatError, check_size
from tf_flowops.extras import import_tool

# The channels for x and y, and y's sign. Nuke's layer counts y upwards.
_LAYERS = (("forward.u", "forward.v", -1), ("R", "G", 1))


def read_exr(path: Path) -> np.ndarray:
    """What lies outside the stored window is NaN."""
    exr = import_tool("OpenEXR", "OpenEXR flow")
    content = path.read_bytes()
    try:
        for part in exr.File(BytesIO(content), header_only=True).parts:
            for window in ("dataWindow", "displayWindow"):
                check_size(path, *_size(part.header[window]))
        parts = exr.File(BytesIO(content), separate_channels=True).parts
        header, channels = parts[0].header, parts[0].channels
        x, y, sign = _layer(path, [name for part in parts for name in part.channels])
        stored = np.dstack([channels[x].pixels, sign * channels[y].pixels.astype(np.float32)])
        return _in_frame(stored, header["dataWindow"], header["displayWindow"])
    except FileFormatError:
        raise
    except (RuntimeError, LookupError, ValueError, TypeError) as error:
        raise FileFormatError(f"{path}: cut off, damaged or not an OpenEXR file") from error


def write_exr(file: BinaryIO, flow: np.ndarray) -> None:
    exr = import_tool("OpenEXR", "OpenEXR flow")
    x, y = np.ascontiguousarray(np.moveaxis(flow, -1, 0))
    header = {"type": exr.scanlineimage, "compression": exr.ZIPS_COMPRESSION}
    content = BytesIO()  # the library would hide why a file could not be written
    # Many programs cannot open a file without blue.
    exr.File(header, {"R": x, "G": y, "B": np.zeros_like(x)}).write(content)
    file.write(content.getbuffer())


def _layer(path: Path, names: list[str]) -> tuple[str, str, int]:
    has_layers = any("." in name for name in names)
    for x, y, sign in _LAYERS:
        # Beside other layers, R and G are a picture's.
        if {x, y} <= set(names) and ("." in x) == has_layers:
            return x, y, sign
    raise FileFormatError(
        f"{path}: flow must be in forward.u and forward.v, or in R and G of a file without "
        f"layers, but its channels are {', '.join(names)}"
    )


def _size(window: Any) -> tuple[int, int]:
    (left, top), (right, bottom) = window
    return int(bottom) - int(top) + 1, int(right) - int(left) + 1


def _in_frame(stored: np.ndarray, window: Any, frame: Any) -> np.ndarray:
    flow = np.full((*_size(frame), 2), np.nan, np.float32)
    first, last = np.maximum(window[0], frame[0]), np.minimum(window[1], frame[1])

    def shared(corner: np.ndarray) -> tuple[slice, ...]:
        return tuple(map(slice, (first - corner)[::-1], (last + 1 - corner)[::-1]))

    if (first <= last).all():
        flow[shared(frame[0])] = stored[shared(window[0])]
    return flow
