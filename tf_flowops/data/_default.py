"""The generated pairs that a run trains and validates on, unless it is given others."""

from typing import Any

from tf_flowops._core.arguments import Spatial
from tf_flowops._core.files import PathLike
from tf_flowops.data._generated.scenes import Scenes
from tf_flowops.data._generated.textures import texture_bank
from tf_flowops.data._generator import Generator


def default_textures(photographs: bool | PathLike = True) -> Any:
    """The part of the work that needs no size, and so can go on while a network is made."""
    return texture_bank(photographs)


def default_generators(
    size: Spatial, textures: Any, *, began_on: str | None = None, **options: float
) -> tuple[Generator, Generator]:
    """Those for training and for validation. `options` are `motion` and `effects`.

    A run that `began_on` the generator named "Scenes", as those before 0.3.0 did, stays on it.
    """
    scenes = Scenes(size, textures=textures, **options)  # type: ignore[arg-type]
    if began_on == "Scenes":
        return scenes, scenes
    return scenes, scenes
