"""Particle images and speckle with known motion. Each spot is drawn where it truly lies."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SIZE = (264, 400)


class Specimen(NamedTuple):
    first: np.ndarray  # grey, uint8
    second: np.ndarray
    flow: np.ndarray


def spotted(
    motion: Callable[[np.ndarray], np.ndarray], radius: float, per_pixel: float
) -> Specimen:
    """Gaussian spots of deviation `radius`, which `motion` displaces, with a sensor's noise."""
    rng, extent = np.random.default_rng(0), np.array(SIZE[::-1])
    spots = rng.uniform(-8, extent + 8, (round(per_pixel * np.prod(extent + 16)), 2))
    brightness = rng.uniform(0.3, 0.9, len(spots))

    def photograph(centres: np.ndarray) -> np.ndarray:
        across, down = (
            np.exp(-(((np.arange(count) - middles[:, None]) / radius) ** 2) / 2)
            for count, middles in zip(extent, centres.T, strict=True)
        )
        light = 255 * (down.T * brightness) @ across + rng.normal(8, 2, SIZE)
        return light.round().clip(0, 255).astype(np.uint8)

    pixels = np.indices(SIZE)[::-1].transpose(1, 2, 0)
    return Specimen(photograph(spots), photograph(spots + motion(spots)), motion(pixels))


def vortices() -> Specimen:
    """Forty vortices of 8 to 50 px, in a stream."""
    rng = np.random.default_rng(1)
    centres, radii = rng.uniform(0, SIZE[::-1], (40, 2)), 8 * 6.25 ** rng.random(40)
    speeds = rng.choice([-1, 1], 40) * (radii / 10) ** 0.5

    def motion(points: np.ndarray) -> np.ndarray:
        x, y = np.moveaxis((points[..., None, :] - centres) / radii[:, None], -1, 0)
        swirl = speeds * np.exp((1 - x**2 - y**2) / 2)
        return np.stack([1.5 - (swirl * y).sum(-1), (swirl * x).sum(-1)], -1)

    return spotted(motion, 0.8, 0.06)


def stretched_plate() -> Specimen:
    """Dark speckle on a plate that is stretched by 0.5%, and by 2% more in a slanted band."""

    def motion(points: np.ndarray) -> np.ndarray:
        x, y = np.moveaxis(points - np.array(SIZE[::-1]) / 2, -1, 0)
        return np.stack([0.005 * x + 0.02 * 25 * np.tanh((x + 0.5 * y) / 25), -0.0015 * y], -1)

    first, second, flow = spotted(motion, 1.2, 0.08)
    return Specimen(255 - first, 255 - second, flow)
