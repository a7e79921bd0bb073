"""Compares `tf-flowops stabilize` with FFmpeg's vid.stab, on real footage with shake added."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import typer

from benchmarks.clips import scenes
from tf_flowops import io

RATE = 24
_MARGIN = 0.06  # of each side, which the shake uses up


def shaken(source: Path) -> list[np.ndarray]:
    """By about 0.5% of the width, and as much in roll."""
    frames = list(
        io.read_video(source) if source.is_file() else map(io.read_image, sorted(source.iterdir()))
    )
    size = tuple(2 * round(side * (0.5 - _MARGIN)) for side in frames[0].shape[:2])
    noise = np.random.default_rng(0).normal(0, 0.005 * size[1], (len(frames) + 1, 3))
    matrices = scenes.camera((noise[1:] + noise[:-1]) / np.sqrt(2), size)
    return [scenes.seen(*both, size) for both in zip(frames, matrices, strict=True)]


def jitter(video: Path) -> float:
    """The median acceleration of the corners that OpenCV can follow, as a mean over the frames."""
    greys = [(255 * frame.mean(-1)).astype("u1") for frame in io.read_video(video)]
    medians = []
    for before, own, after in zip(greys, greys[1:], greys[2:], strict=False):
        corners = cv2.goodFeaturesToTrack(own, 1000, 0.003, own.shape[1] / 50)
        (back, found, _), (on, also, _) = (
            cv2.calcOpticalFlowPyrLK(own, other, corners, corners.copy(), maxLevel=4)
            for other in (before, after)
        )
        medians.append(
            np.median(np.linalg.norm(back + on - 2 * corners, axis=-1)[found & also > 0])
        )
    return float(np.mean(medians))


def ours(model: str, folder: Path) -> float:
    """Returns the zoom."""
    command = ["stabilize", "shaky.mp4", "-o", "out.mp4", "--quality", "90", "--model", model]
    said = _run([sys.executable, "-m", "tf_flowops_launcher", *command], folder)
    return float(re.findall(r"zoomed by [a-z ]*([\d.]+)", said)[0])


def vid_stab(ffmpeg: str, folder: Path, zoom: float, smoothing: int) -> None:
    start = [ffmpeg, "-y", "-i", "shaky.mp4", "-vf"]
    _run([*start, "vidstabdetect=shakiness=8:accuracy=15", "-f", "null", "-"], folder)
    options = f"smoothing={smoothing}:optzoom=0:zoom={100 - 100 / zoom}:interpol=bicubic"
    _run([*start, f"vidstabtransform={options}", "-crf", "12", "out.mp4"], folder)


def _run(command: list[str], folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return done.stdout


def main(sources: list[Path], model: str = "quick", ffmpeg: str = "ffmpeg") -> None:
    """Each source is a video or a folder of frames. vid.stab gets our zoom, and two smoothings."""
    for source in sources:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            io.write_video(folder / "shaky.mp4", shaken(source), RATE, quality=90)
            print(f"{source.name}: {jitter(folder / 'shaky.mp4'):.2f} px of jitter")
            start = time.perf_counter()
            zoom = ours(model, folder)
            _report(f"tf-flowops, zoom {zoom}", start, folder)
            for smoothing in 15, RATE:  # its default, and our second
                start = time.perf_counter()
                vid_stab(ffmpeg, folder, zoom, smoothing)
                _report(f"vid.stab, smoothing={smoothing}", start, folder)


def _report(name: str, start: float, folder: Path) -> None:
    seconds = time.perf_counter() - start
    print(f"  {name}: {jitter(folder / 'out.mp4'):.2f} px, in {seconds:.1f} s")


if __name__ == "__main__":
    typer.run(main)
