"""The errors of `stabilize --lock` and of `track`, on generated clips."""

import numpy as np
import skimage.data
import typer

from benchmarks.clips import scenes
from tf_flowops import models

SIZE = 256, 384


def lock_error(estimator: models.Estimator, clip: scenes.Filmed, motion: str) -> float:
    poses = estimator.follow_camera(clip.frames, motion=motion, lock=True)
    both = zip(poses, clip.matrices[1:], strict=True)
    size = clip.frames.shape[1:3]
    return float(np.mean([scenes.distance(pose.matrix, true, size) for pose, true in both]))


def track_scores(estimator: models.Estimator, clip: scenes.Filmed) -> tuple[float, float]:
    """The median error of what is visible at the end, and the share of right visibility in all."""
    right, size = [], clip.frames.shape[1:3]
    for number, track in enumerate(estimator.track(clip.frames), 1):
        visible = scenes.truly_visible(clip, number)
        right.append(np.mean(track.visible == visible))
    true = scenes.places(clip.matrices[-1], size) - scenes.places(np.eye(3), size)
    errors = np.linalg.norm(track.flow - true, axis=-1)
    return float(np.median(errors[visible])), float(np.mean(right))


def main(model: str = "default", frames: int = 60) -> None:
    estimator, coffee = models.Estimator(model), skimage.data.coffee() / np.float32(255)
    for name, picture, motion, freedoms in (
        ("a photograph", coffee, "similarity", 4),
        ("a photograph", coffee, "homography", 6),
        ("a mostly empty sky", scenes.under_a_sky(coffee, 0.66), "similarity", 4),
        ("a mostly empty sky", scenes.under_a_sky(coffee, 0.66), "homography", 6),
    ):
        error = lock_error(estimator, scenes.filmed(picture, SIZE, frames, freedoms), motion)
        print(f"--lock --motion {motion}, {name}: {error:.3f} px")
    error, right = track_scores(estimator, scenes.filmed(coffee, SIZE, frames))
    print(f"track: {error:.3f} px at the end, and {right:.1%} of the visibility right")


if __name__ == "__main__":
    typer.run(main)
