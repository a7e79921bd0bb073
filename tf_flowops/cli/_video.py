"""Writing videos, through OpenCV."""

import itertools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf_flowops.extras import import_tool

CODECS = {".mp4": "mp4v", ".avi": "MJPG"}


def frame_rate(path: Path) -> float:
    cv2 = import_tool("cv2", "Reading a video")
    return float(cv2.VideoCapture(str(path.resolve())).get(cv2.CAP_PROP_FPS))


def write_video(path: Path, frames: Iterator[np.ndarray], rate: float) -> None:
    """Writes RGB frames in [0, 1] atomically. An odd side gains a pixel, as codecs require."""
    cv2 = import_tool("cv2", "Writing a video")
    first = next(frames)
    height, width, _ = first.shape
    margins = (0, height % 2), (0, width % 2), (0, 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=path.resolve().parent) as scratch:
        partial = Path(scratch, f"partial{path.suffix.lower()}")
        codec = cv2.VideoWriter_fourcc(*CODECS[partial.suffix])
        video = cv2.VideoWriter(str(partial), codec, rate, (width + width % 2, height + height % 2))
        if not video.isOpened():
            raise OSError(
                f"{path}: OpenCV cannot write {width}x{height} at {rate:g} frames a second"
            )
        for frame in itertools.chain([first], frames):
            if frame.shape != first.shape:
                raise ValueError(f"{path} cannot hold frames of different sizes: name a folder")
            video.write(
                np.pad(np.rint(255 * frame[..., ::-1].clip(0, 1)), margins, "edge").astype("B")
            )
        video.release()
        partial.replace(path)
