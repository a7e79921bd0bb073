"""The readers. Each takes its layout's arguments, and those of `from_pairs` by keyword."""

import collections
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops import io
from tf_flowops._arguments import integer
from tf_flowops.data import layouts
from tf_flowops.data._pairs import UNLABELLED_SPEC, Pair, check_shard, from_pairs
from tf_flowops.io._files import PathLike


def _reader(layout: Callable[..., list[Pair]]) -> Callable[..., tf.data.Dataset]:
    """`from_pairs(layout(...))` as one function, with the arguments of both."""
    _, *options = inspect.signature(from_pairs).parameters.values()

    @functools.wraps(layout)
    def read(*args: Any, **kwargs: Any) -> tf.data.Dataset:
        chosen = {option.name: kwargs.pop(option.name, option.default) for option in options}
        return from_pairs(layout(*args, **kwargs), **chosen)

    parameters = [*inspect.signature(layout).parameters.values(), *options]
    vars(read)["__signature__"] = inspect.Signature(parameters, return_annotation=tf.data.Dataset)
    return read


file_list = _reader(layouts.file_list)
flying_chairs = _reader(layouts.flying_chairs)
flying_things = _reader(layouts.flying_things)
frames = _reader(layouts.frames)
kitti = _reader(layouts.kitti)
middlebury = _reader(layouts.middlebury)
sintel = _reader(layouts.sintel)


def video(
    path: PathLike,
    *,
    step: int = 1,
    shuffle: bool = False,
    seed: int | None = None,
    shard: tuple[int, int] = (0, 1),
    buffer_size: int = 128,
) -> tf.data.Dataset:
    """Each frame of a video with the one `step` later, as `((first, second),)`.

    A video is decoded in order, so `shuffle` mixes it through a buffer of `buffer_size` pairs, at
    6 bytes a pixel. The other options are those of `from_pairs`.
    """
    index, count = check_shard(shard)
    integer("step", step)
    needed = step + count
    if (found := sum(1 for _ in itertools.islice(io.read_video(path), needed))) < needed:
        raise ValueError(f"{path} has {found} frame(s), but at least {needed} are needed")

    def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        recent: collections.deque[np.ndarray] = collections.deque(maxlen=step + 1)
        for frame in io.read_video(path):
            recent.append(np.rint(frame * 255).astype(np.uint8))
            if len(recent) > step:
                yield recent[0], recent[-1]

    packed = tuple(tf.TensorSpec(spec.shape, tf.uint8) for spec in UNLABELLED_SPEC[0])
    dataset = tf.data.Dataset.from_generator(pairs, output_signature=packed).shard(count, index)
    if shuffle:
        dataset = dataset.shuffle(buffer_size, seed)
    return dataset.map(lambda *pair: (tuple(tf.cast(f, tf.float32) / 255 for f in pair),))
