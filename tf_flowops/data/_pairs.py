"""Pairs of frames on disk, and the `tf.data` pipeline that reads them."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops import io
from tf_flowops.io._files import PathLike, read_in_graph
from tf_flowops.io._flow import FLOW_SPEC, VALID_SPEC
from tf_flowops.io._images import FRAME_SPEC

UNLABELLED_SPEC = ((FRAME_SPEC, FRAME_SPEC),)
LABELLED_SPEC = (*UNLABELLED_SPEC, FLOW_SPEC, VALID_SPEC)


@dataclasses.dataclass(frozen=True)
class Pair:
    """The files of one example.

    Attributes:
        first, second: the frames.
        flow: the true flow from `first` to `second`, if it is known.
        invalid: a picture that is white where the flow is not to be trusted.
        occlusions: Sintel's picture, white where a pixel has no match in `second`.
        non_occluded_flow: KITTI's `flow_noc` file.
    """

    first: PathLike
    second: PathLike
    flow: PathLike | None = None
    invalid: PathLike | None = None
    occlusions: PathLike | None = None
    non_occluded_flow: PathLike | None = None

    def read(self) -> tuple[Any, ...]:
        """`((first, second), flow, valid)` as NumPy arrays, or `((first, second),)`."""
        frames = io.read_image(self.first), io.read_image(self.second)
        size = frames[0].shape[:2]
        self._check_size(self.second, frames[1], size)
        if self.flow is None:
            return (frames,)
        flow, valid = io.read_flow(self.flow)
        self._check_size(self.flow, flow, size)
        if self.invalid is not None:
            valid &= ~self._read_mask(self.invalid, size)
            flow[~valid] = 0
        return frames, flow, valid

    def regions(self, valid: np.ndarray) -> dict[str, np.ndarray]:
        """The parts of the mask `valid` that the pair's benchmark scores, by their names there.

        Sintel has "matched" and "unmatched". KITTI has "noc", the pixels that stay visible, and
        "occ", which is all of them. Other pairs have none.
        """
        if self.occlusions is not None:
            occluded = self._read_mask(self.occlusions, valid.shape)
            return {"matched": valid & ~occluded, "unmatched": valid & occluded}
        if self.non_occluded_flow is not None:
            _, visible = io.read_flow(self.non_occluded_flow)
            self._check_size(self.non_occluded_flow, visible, valid.shape)
            return {"noc": valid & visible, "occ": valid}
        return {}

    def _read_mask(self, path: PathLike, size: tuple[int, ...]) -> np.ndarray:
        mask = io.read_image(path)[..., 0] > 0
        self._check_size(path, mask, size)
        return mask

    def _check_size(self, path: PathLike, array: np.ndarray, size: tuple[int, ...]) -> None:
        if array.shape[:2] != size:
            raise ValueError(
                f"{path} is {array.shape[1]}x{array.shape[0]}, "
                f"but {self.first} is {size[1]}x{size[0]}"
            )


def from_pairs(
    pairs: Sequence[Pair | Sequence[PathLike]],
    *,
    shuffle: bool = False,
    seed: int | None = None,
    shard: tuple[int, int] = (0, 1),
    labels: bool = True,
) -> tf.data.Dataset:
    """Reads pairs in parallel, as `((first, second), flow, valid)` or `((first, second),)`.

    Args:
        pairs: each a `Pair`, or the paths (first, second) or (first, second, flow).
        shuffle: whether every pass takes a new order. Names are shuffled, so it costs no memory.
        seed: makes those orders repeatable.
        shard: (index, count). Only every count-th pair is read, starting from the index-th.
        labels: False leaves the flow out, for unsupervised training.
    """
    index, count = check_shard(shard)
    chosen = [_as_pair(pair) for pair in pairs]
    if len(chosen) < count:
        raise ValueError(f"got {len(chosen)} pairs, but {count} shard(s) need at least one each")
    if not labels:
        chosen = [Pair(pair.first, pair.second) for pair in chosen]
    unlabelled = [pair for pair in chosen if pair.flow is None]
    if 0 < len(unlabelled) < len(chosen):
        raise ValueError(f"{unlabelled[0].first} has no flow file, but other pairs have one")
    specs = UNLABELLED_SPEC if unlabelled else LABELLED_SPEC
    numbers = tf.data.Dataset.range(index, len(chosen), count)
    if shuffle:
        numbers = numbers.shuffle(len(numbers), seed)

    @tf.autograph.experimental.do_not_convert
    def read(number: tf.Tensor) -> Any:
        return read_in_graph(lambda n: chosen[n].read(), number, specs)

    return numbers.map(read, num_parallel_calls=tf.data.AUTOTUNE)


def check_shard(shard: tuple[int, int]) -> tuple[int, int]:
    """`shard`, which must be (index, count) with an index below the count."""
    if len(shard) != 2 or not 0 <= shard[0] < shard[1]:
        raise ValueError(f"shard must be (index, count) with 0 <= index < count, got {shard}")
    return shard


def _as_pair(pair: Pair | Sequence[PathLike]) -> Pair:
    if isinstance(pair, Pair):
        return pair
    if isinstance(pair, str | Path) or len(pair) not in (2, 3):
        raise ValueError(f"a pair must be (first, second) or (first, second, flow), got {pair!r}")
    return Pair(*pair)
