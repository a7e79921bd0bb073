"""What `tf-flowops train` trains on, and what it holds out of that."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import tensorflow as tf

from tf_flowops import data, training
from tf_flowops._core.arguments import choice
from tf_flowops.cli import _data_sets
from tf_flowops.data.layouts import CHAIRS_SPLIT_FILE

DataSet = Literal["generated", _data_sets.Labelled, "frames", "video"]
MIX_FORM = "SHARE:DATA_SET[:PATH]"

_RENDERS = ("clean", "final", "albedo")
_HELD_OUT_OF_A_VIDEO = range(2, 320, 20)


@dataclasses.dataclass(frozen=True)
class Part:
    """One data set of a run, with its share of the examples."""

    name: str
    path: Path | None
    split: str | None = None
    render: str | None = None
    share: float = 1.0

    def __post_init__(self) -> None:
        choice("the data set", self.name, get_args(DataSet))
        if self.path is None and self.name != "generated":
            raise ValueError(f"{self.name} needs a path: tf-flowops train {self.name} PATH")

    @property
    def has_labels(self) -> bool:
        return self.name not in ("frames", "video")


def with_mixed(main: Part, mixed: Sequence[str]) -> list[Part]:
    """`main` has the share that the parts of `--mix` leave."""
    others = list(map(_parsed, mixed))
    rest = 1 - sum(part.share for part in others)
    if rest < 1e-6:
        raise ValueError(f"the shares of --mix must leave some for {main.name}: keep them below 1")
    return [dataclasses.replace(main, share=rest), *others]


def opened(
    parts: list[Part], generators: Callable[[Part], Any], seed: int, most: int
) -> tuple[Any, Any]:
    """The source, and at most `most` examples to validate on, or None. Files come first there."""
    found = [
        generators(part) if part.name == "generated" else _split(part, seed, most) for part in parts
    ]
    sources, held_out = zip(*found, strict=True)
    shares = [part.share for part in parts]
    source = data.mix(sources, shares) if len(parts) > 1 else sources[0]
    lists = [
        (held, share)
        for held, share in zip(held_out, shares, strict=True)
        if isinstance(held, list) and held
    ]
    total = sum(share for _, share in lists)
    pairs = [pair for held, share in lists for pair in _spread(held, round(most * share / total))]
    others = (held for held in held_out if not isinstance(held, list | None))
    return source, pairs or next(others, None)


def _parsed(text: str) -> Part:
    share, _, rest = text.partition(":")
    named, _, path = rest.partition(":")
    name, *words = named.split("/")
    try:
        number = float(share)
    except ValueError:
        number = 0.0
    if not (name and 0 < number < 1):
        raise ValueError(
            f"--mix takes {MIX_FORM} with a share between 0 and 1, such as "
            f"0.2:sintel/final:MPI-Sintel, got {text!r}"
        )
    if name != "generated" and not path:
        raise ValueError(f"{name} needs a path: --mix {text.rstrip(':')}:PATH")
    options = {"render" if word in _RENDERS else "split": word for word in words}
    return Part(name, Path(path).expanduser() if path else None, share=number, **options)


def _split(part: Part, seed: int, most: int) -> tuple[Any, Any]:
    path: Any = part.path
    if part.name == "video":
        return _video(path, seed, most)
    if part.name == "chairs" and part.split is None and (path / CHAIRS_SPLIT_FILE).exists():
        chairs = data.layouts.flying_chairs
        return chairs(path, "training"), chairs(path, "validation")[:most] if most else []
    pairs = _data_sets.find_pairs(part.name, path, split=part.split, render=part.render)
    return training.hold_out(pairs, most)


def _spread(pairs: list[data.Pair], most: int) -> list[data.Pair]:
    count = min(max(most, 1), len(pairs))
    return [pairs[number * len(pairs) // count] for number in range(count)]


def _video(path: Path, seed: int, most: int) -> tuple[tf.data.Dataset, tf.data.Dataset | None]:
    """The pairs to train on, and those to validate on, which share no frame with them."""
    held = _HELD_OUT_OF_A_VIDEO[:most]
    if not held or sum(1 for _ in data.video(path).take(held[0] + 1)) <= held[0]:
        return data.video(path, shuffle=True, seed=seed), None
    touched = {number + offset for number in held for offset in (-1, 0, 1)}
    rest = data.video(path, shuffle=True, seed=seed, keep=lambda number: number not in touched)
    return rest, data.video(path, keep=held.__contains__).take(len(held))
