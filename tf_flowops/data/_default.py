"""The generated pairs that a run trains and validates on, unless it is given others."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tf_flowops._core.arguments import Spatial
from tf_flowops._core.files import PathLike
from tf_flowops.data._generated.eddies import Eddies
from tf_flowops.data._generated.scenes import Scenes
from tf_flowops.data._generated.textures import texture_bank
from tf_flowops.data._generated.worlds import Worlds
from tf_flowops.data._generator import Generator
from tf_flowops.data._mix import mix


def default_textures(photographs: bool | PathLike = True) -> list[np.ndarray]:
    """Two banks for training, and one without photographs for validation.

    They need no size, and so can be made while a network is.
    """
    sources = photographs, photographs, False
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda seed: texture_bank(sources[seed], seed=seed), range(3)))


def default_generators(
    size: Spatial, textures: list[np.ndarray], *, began_on: str | None = None, **options: Any
) -> tuple[Generator, Generator]:
    """Those for training and for validation. `options` are `motion` and `effects`.

    A run that `began_on` the generator named "Scenes", as those before 0.3.0 did, stays on it.
    """
    first, second, held_out = textures
    if began_on == "Scenes":
        scenes = Scenes(size, textures=first, **options)
        return scenes, scenes

    def mixed(*banks: np.ndarray) -> Generator:
        parts = [
            Worlds(size, textures=np.concatenate(banks), **options),
            Scenes(size, textures=banks[0], **options),
            Eddies(size, textures=banks[1], **options),
        ]
        return mix(parts, [14, 7, 3])

    # With as many tiles, validation can share the compiled renderer.
    return mixed(first, second), mixed(held_out, held_out)
