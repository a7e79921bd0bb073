"""Clips whose motion is known."""

from typing import NamedTuple

import cv2
import numpy as np


class Filmed(NamedTuple):
    frames: np.ndarray  # uint8 [T, H, W, 3]
    matrices: np.ndarray  # from the first frame to each
    covered: np.ndarray  # [T, H, W], by the bar


def texture(size: tuple[int, int], seed: int = 0) -> np.ndarray:
    """RGB floats with detail at several scales."""
    rng = np.random.default_rng(seed)
    noises = (rng.random((size[0] // cell + 2, size[1] // cell + 2, 3), "f") for cell in (3, 7, 16))
    layers = [cv2.resize(noise, size[::-1], interpolation=cv2.INTER_CUBIC) for noise in noises]
    return np.mean(layers, 0).clip(0, 1)


def under_a_sky(picture: np.ndarray, share: float = 0.75) -> np.ndarray:
    rows = int(share * len(picture))
    shades = np.linspace([0.35, 0.55, 0.9], [0.7, 0.8, 0.95], rows, dtype="f")[:, None]
    return np.vstack([shades.repeat(picture.shape[1], 1), picture[rows:]])


def camera(moves: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Matrices about the centre, for rows of x, y, roll and zoom, and perhaps two tilts.

    Each is in pixels, by which it moves a corner.
    """
    centre = (np.array(size[1::-1]) - 1) / 2
    reach, shift = np.linalg.norm(centre), np.eye(3)
    shift[:2, 2] = centre
    x, y, roll, zoom, *tilts = np.pad(moves, [(0, 0), (0, 6 - moves.shape[1])]).T
    a, b, (g, h) = 1 + zoom / reach, roll / reach, np.divide(tilts, reach**2)
    centred = np.array([[a, -b, x], [b, a, y], [g, h, np.ones_like(x)]]).transpose(2, 0, 1)
    return shift @ centred @ np.linalg.inv(shift)


def seen(picture: np.ndarray, matrix: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """The middle of `picture`, moved by `matrix`."""
    crop = np.eye(3)
    crop[:2, 2] = np.subtract(size[1::-1], picture.shape[1::-1]) // 2
    return cv2.warpPerspective(
        picture, matrix @ crop, size[1::-1], flags=cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REFLECT
    )


def filmed(
    picture: np.ndarray, size: tuple[int, int], count: int, freedoms: int = 4, seed: int = 0
) -> Filmed:
    """A camera wanders over a picture, with noise of 4 levels, while a bar passes in front."""
    rng = np.random.default_rng(seed)
    moves = np.cumsum(rng.normal(0, 1, (count, freedoms)) * [2, 2, 1, 0.5, 0.5, 0.5][:freedoms], 0)
    matrices = camera(moves - moves[0], size)
    frames = np.array([seen(picture, matrix, size) for matrix in matrices])
    width = size[1] // 6
    bar, lefts = texture((size[0], width), 1), np.linspace(-width, size[1], count).astype(int)
    columns = np.arange(size[1]) - lefts[:, None]
    covered = np.broadcast_to(((columns >= 0) & (columns < width))[:, None], frames.shape[:3])
    frames[covered] = bar[:, columns.clip(0, width - 1)].swapaxes(0, 1)[covered]
    noisy = 255 * frames + 4 * rng.standard_normal(frames.shape, "f")
    return Filmed(np.rint(noisy).clip(0, 255).astype("u1"), matrices, covered)


def places(matrix: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """[H, W, 2]: where it takes each pixel."""
    return cv2.perspectiveTransform(np.dstack([*np.indices(size[:2], float)[::-1]]), matrix)


def distance(matrix: np.ndarray, other: np.ndarray, size: tuple[int, ...]) -> float:
    """The mean over all pixels."""
    return float(np.linalg.norm(places(matrix, size) - places(other, size), axis=-1).mean())


def truly_visible(clip: Filmed, number: int) -> np.ndarray:
    size = clip.frames.shape[1:3]
    where = places(clip.matrices[number], size)
    x, y = np.rint(where).clip(0, np.subtract(size[::-1], 1)).astype(int).transpose(2, 0, 1)
    is_inside = ((where >= 0) & (where <= np.subtract(size[::-1], 1))).all(-1)
    return is_inside & ~clip.covered[number][y, x]
