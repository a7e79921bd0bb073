"""Data sets by their names on the command line."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from tf_flowops._core.arguments import choice
from tf_flowops.data import Pair, layouts

Labelled = Literal[
    "chairs",
    "things",
    "sintel",
    "kitti",
    "middlebury",
    "kitti-stereo",
    "middlebury-stereo",
    "eth3d",
    "list",
]
Split = Annotated[str | None, typer.Option(help="Such as training or validation.")]
Render = Annotated[str | None, typer.Option(help="clean or final, for sintel and things.")]

_LAYOUTS: dict[str, Callable[..., list[Pair]]] = {
    "chairs": layouts.flying_chairs,
    "things": layouts.flying_things,
    "sintel": layouts.sintel,
    "kitti": layouts.kitti,
    "middlebury": layouts.middlebury,
    "kitti-stereo": layouts.kitti_stereo,
    "middlebury-stereo": layouts.middlebury_stereo,
    "eth3d": layouts.eth3d,
    "list": layouts.file_list,
    "frames": layouts.frames,
}


def find_pairs(name: str, path: Path, **options: str | None) -> list[Pair]:
    choice("the data set", name, list(_LAYOUTS))
    given = {option: value for option, value in options.items() if value is not None}
    for option in given.keys() - inspect.signature(_LAYOUTS[name]).parameters.keys():
        raise ValueError(f"{name} has no --{option}")
    return _LAYOUTS[name](path, **given)
