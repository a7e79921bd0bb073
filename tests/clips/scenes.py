"""Small clips whose motion is known."""

import cv2
import numpy as np


def texture(size, seed=0):
    """RGB with detail at several scales."""
    rng = np.random.default_rng(seed)
    noises = (rng.random((size[0] // cell + 2, size[1] // cell + 2, 3), "f") for cell in (3, 7, 16))
    layers = [cv2.resize(noise, size[::-1], interpolation=cv2.INTER_CUBIC) for noise in noises]
    return np.mean(layers, 0).clip(0, 1)
