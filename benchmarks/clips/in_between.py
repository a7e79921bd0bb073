"""Scores in-between frames against true ones, by their PSNR in dB."""

from pathlib import Path

import numpy as np
import typer

from tf_flowops import models
from tf_flowops.io.internal import read_pixels


def psnr(estimator: models.Estimator, given: list[Path], true: Path) -> float:
    """Of the new frame in the middle of the given ones."""
    middle = len(given) // 2
    timed = [(read_pixels(path), [0.5] * (number == middle)) for number, path in enumerate(given)]
    (made,) = (frame for between in estimator.interpolate(timed) for frame in between.frames)
    return float(-10 * np.log10(np.mean(np.square((made - read_pixels(true).astype(float)) / 255))))


def main(data: Path, model: str = "default") -> None:
    """`data` holds `middlebury/`, and in `clips/` a folder of DAVIS's frames for each clip."""
    estimator, scores = models.Estimator(model), []
    for scene in sorted((data / "middlebury/other-gt-interp").iterdir()):
        pair = [data / f"middlebury/other-data/{scene.name}/frame{n}.png" for n in (10, 11)]
        print(f"{scene.name}: {psnr(estimator, pair, scene / 'frame10i11.png'):.2f}")
    for clip in sorted((data / "clips").iterdir()):
        for middle in 11, 31:
            true, *given = (clip / f"{middle + step:05d}.jpg" for step in (0, -3, -1, 1, 3))
            scores.append(psnr(estimator, given, true))
    print(f"{len(scores)} frames of DAVIS: {np.mean(scores):.2f}")


if __name__ == "__main__":
    typer.run(main)
