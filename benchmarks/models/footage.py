"""The files that the jobs read."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.models import job

_FOR_A_CPU = 100  # pairs of 436×1024
_BITS_TO_A_PIXEL = 0.21  # 13 Mbit/s at 1080p
_SWAY = 100  # pixels


def prepare(folder: Path, clip: Path | None, gpu: bool) -> tuple[Path, list[Path]]:
    """The clip for this device, and two of its frames as images."""
    own = folder / "clip.mp4"
    if clip is None:
        clip = _write(own, _pan((1080, 1920), 600) if gpu else _pan(job.SINTEL, _FOR_A_CPU + 1))
    elif not gpu:
        clip = _write(own, job.frames(clip, _FOR_A_CPU + 1, job.SINTEL))
    images = [folder / "a.png", folder / "b.png"]
    for path, frame in zip(images, job.frames(clip, 2, job.SINTEL), strict=True):
        Image.fromarray(frame).save(path)
    return clip, images


def _write(path: Path, frames: Iterable[np.ndarray]) -> Path:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", 30, {"preset": "superfast"})
        context = stream.codec_context
        for frame in frames:
            if not context.is_open:
                context.height, context.width = frame.shape[:2]
                context.bit_rate = round(30 * _BITS_TO_A_PIXEL * context.height * context.width)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return path


def _pan(size: tuple[int, int], count: int) -> Iterator[np.ndarray]:
    """A camera that circles over a photograph."""
    import skimage.data

    height, width = size
    photograph = Image.fromarray(skimage.data.stereo_motorcycle()[0])
    scene = np.asarray(photograph.resize((width + 2 * _SWAY, height + 2 * _SWAY)))
    for angle in np.arange(count) / 20:
        top, left = (round(_SWAY * (1 + wave(angle))) for wave in (np.sin, np.cos))
        yield scene[top : top + height, left : left + width].copy()
