"""Pairs of frames as `tf.data` data sets."""

import collections
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import integer
from tf_flowops._core.files import PathLike, as_path, read_in_graph
from tf_flowops._core.specs import LABELLED_SPEC, UNLABELLED_SPEC
from tf_flowops.data import layouts
from tf_flowops.data._pairs import Pair
from tf_flowops.io.internal import read_video_pixels, to_rgb

origins: weakref.WeakKeyDictionary[tf.data.Dataset, Any] = weakref.WeakKeyDictionary()
"""The pairs or the mixture behind a data set, through which a run can start at any example."""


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
    chosen = [as_pair(pair) for pair in pairs]
    if len(chosen) < count:
        raise ValueError(f"got {len(chosen)} pairs, but {count} shard(s) need at least one each")
    if not labels:
        chosen = [pair.unlabelled() for pair in chosen]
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

    dataset = numbers.map(read, num_parallel_calls=tf.data.AUTOTUNE)
    origins[dataset] = chosen[index::count]
    return dataset


def check_shard(shard: tuple[int, int]) -> tuple[int, int]:
    """`shard`, which must be (index, count) with an index below the count."""
    if len(shard) != 2 or not 0 <= shard[0] < shard[1]:
        raise ValueError(f"shard must be (index, count) with 0 <= index < count, got {shard}")
    return shard


def as_pair(pair: Pair | Sequence[PathLike]) -> Pair:
    if isinstance(pair, Pair):
        return pair
    if isinstance(pair, str | Path) or len(pair) not in (2, 3):
        raise ValueError(f"a pair must be (first, second) or (first, second, flow), got {pair!r}")
    return Pair(pair[0], pair[1], pair[2] if pair[2:] else None)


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


eth3d = _reader(layouts.eth3d)
"""`from_pairs(layouts.eth3d(...))`, with the arguments of both."""
file_list = _reader(layouts.file_list)
"""`from_pairs(layouts.file_list(...))`, with the arguments of both."""
flying_chairs = _reader(layouts.flying_chairs)
"""`from_pairs(layouts.flying_chairs(...))`, with the arguments of both."""
flying_things = _reader(layouts.flying_things)
"""`from_pairs(layouts.flying_things(...))`, with the arguments of both."""
frames = _reader(layouts.frames)
"""`from_pairs(layouts.frames(...))`, with the arguments of both."""
kitti = _reader(layouts.kitti)
"""`from_pairs(layouts.kitti(...))`, with the arguments of both."""
kitti_stereo = _reader(layouts.kitti_stereo)
"""`from_pairs(layouts.kitti_stereo(...))`, with the arguments of both."""
middlebury = _reader(layouts.middlebury)
"""`from_pairs(layouts.middlebury(...))`, with the arguments of both."""
middlebury_stereo = _reader(layouts.middlebury_stereo)
"""`from_pairs(layouts.middlebury_stereo(...))`, with the arguments of both."""
sintel = _reader(layouts.sintel)
"""`from_pairs(layouts.sintel(...))`, with the arguments of both."""


def video(
    path: PathLike,
    *,
    step: int = 1,
    shuffle: bool = False,
    seed: int | None = None,
    shard: tuple[int, int] = (0, 1),
    buffer_size: int = 128,
    keep: Callable[[int], bool] = lambda number: True,
) -> tf.data.Dataset:
    """Each frame of a video with the one `step` later, as `((first, second),)`.

    A video is decoded in order, so `shuffle` mixes it through a buffer of `buffer_size` pairs, at
    6 bytes a pixel, or 12 with more than 8 bits. `keep` chooses pairs by the number of their first
    frame. The other options are those of `from_pairs`.
    """
    index, count = check_shard(shard)
    integer("step", step)
    needed = step + count
    file = as_path(path)
    dtypes = [frame.dtype for frame in itertools.islice(read_video_pixels(file), needed)]
    if len(dtypes) < needed:
        raise ValueError(f"{path} has {len(dtypes)} frame(s), but at least {needed} are needed")

    def pairs() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        recent: collections.deque[np.ndarray] = collections.deque(maxlen=step + 1)
        for number, frame in enumerate(read_video_pixels(file), -step):
            recent.append(to_rgb(frame))
            if number >= 0 and keep(number):
                yield recent[0], recent[-1]

    packed = tuple(tf.TensorSpec(spec.shape, dtypes[0]) for spec in UNLABELLED_SPEC[0])
    dataset = tf.data.Dataset.from_generator(pairs, output_signature=packed).shard(count, index)
    if shuffle:
        dataset = dataset.shuffle(buffer_size, seed)
    return dataset.map(lambda *pair: (tuple(tf.cast(f, tf.float32) / f.dtype.max for f in pair),))
