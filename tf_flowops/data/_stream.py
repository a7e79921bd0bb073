"""The examples of any source, numbered without end, so that a run can start at any of them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops._core.files import read_in_graph
from tf_flowops._core.specs import LABELLED_SPEC, UNLABELLED_SPEC
from tf_flowops.data._generator import Generator
from tf_flowops.data._pairs import Pair
from tf_flowops.data._readers import as_pair, origins

_TURNS = 10_000  # after which the parts of a mixture come in the same order again
_RENDERED_AT_ONCE = 4


class Mixture(NamedTuple):
    parts: list[Any]
    shares: list[float]


class Stream:
    """
    Attributes:
        pairs: all files of the source and of its parts.
        is_labelled, is_stereo: whether all its examples are.
    """

    def __init__(self, source: Any, seed: int = 0) -> None:
        source = origins.get(source, source) if isinstance(source, tf.data.Dataset) else source
        self._source, self._seed = source, seed
        self._parts: list[Stream] = []
        self._unreadable: Exception | None = None
        self.pairs: list[Pair] = []
        self.is_labelled, self.is_stereo = True, False
        if isinstance(source, Mixture):
            # Two generators with one seed would draw like scenes.
            seeds = np.random.default_rng(seed).integers(2**31, size=len(source.parts)).tolist()
            self._parts = list(map(Stream, source.parts, seeds))
            self.pairs = [pair for part in self._parts for pair in part.pairs]
            self.is_labelled = all(part.is_labelled for part in self._parts)
            self.is_stereo = all(part.is_stereo for part in self._parts)
        elif isinstance(source, tf.data.Dataset):
            self.is_labelled = len(_checked_spec(source)) > 1
        elif not isinstance(source, Generator):
            self.pairs = _checked_pairs(source)
            self.is_labelled = all(pair.flow is not None for pair in self.pairs)
            self.is_stereo = all(pair.stereo for pair in self.pairs)

    @property
    def unreadable(self) -> Exception | None:
        """A reader's own error, which `tf.data` would bury in a traceback."""
        errors = [self._unreadable, *(part.unreadable for part in self._parts)]
        return next(filter(None, errors), None)

    def dataset(
        self,
        numbers: tf.data.Dataset,
        labels: bool = True,
        start: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> tf.data.Dataset:
        """The examples of these rising `numbers`.

        A data set can only be read in order. So it goes by the first number of all workers,
        `start`, and by this worker's `shard`.
        """
        source, labels = self._source, labels and self.is_labelled
        if isinstance(source, Mixture):
            return self._mixed(source, numbers, labels, start, shard)
        if isinstance(source, tf.data.Dataset):
            length = int(source.cardinality())
            examples = source.repeat().skip(start % length if length > 0 else 0)
            examples = examples.shard(shard[1], shard[0])
        elif isinstance(source, Generator):
            examples = numbers.map(self._renderer(source))
        else:
            return numbers.map(self._reader(labels), tf.data.AUTOTUNE)
        return examples if labels else examples.map(lambda *example: example[:1])

    def _mixed(
        self, mixture: Mixture, numbers: tf.data.Dataset, labels: bool, start: int, shard: Any
    ) -> tf.data.Dataset:
        counts = np.maximum(by_largest_remainders(np.multiply(mixture.shares, _TURNS)), 1)
        # Each part's turns are spread evenly, so every batch has about the same shares.
        times = np.concatenate([(np.arange(count) + 0.5) / count for count in counts])
        turns = np.repeat(np.arange(len(counts)), counts)[np.argsort(times, kind="stable")]

        def part_of(number: tf.Tensor) -> tf.Tensor:
            return tf.gather(turns, number % len(turns))

        def examples_of(index: int, part: Stream) -> tf.data.Dataset:
            earlier = np.cumsum(turns == index) - (turns == index)

            def taken_before(number: Any) -> tf.Tensor:
                return number // len(turns) * counts[index] + tf.gather(
                    earlier, number % len(turns)
                )

            own = numbers.filter(lambda number: part_of(number) == index).map(taken_before)
            return part.dataset(own, labels, int(taken_before(start)), shard)

        parts = _alike([examples_of(index, part) for index, part in enumerate(self._parts)])
        return tf.data.Dataset.choose_from_datasets(parts, numbers.map(part_of))

    def _reader(self, labels: bool) -> Callable[[tf.Tensor], Any]:
        pairs = self.pairs if labels else [pair.unlabelled() for pair in self.pairs]

        @functools.lru_cache(2)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([self._seed, epoch]).permutation(len(pairs))

        def read(number: int) -> tuple[Any, ...]:
            epoch, index = divmod(int(number), len(pairs))
            try:
                return pairs[order(epoch)[index]].read()
            except (OSError, ValueError, ImportError) as error:
                self._unreadable = error
                raise

        specs = LABELLED_SPEC if labels else UNLABELLED_SPEC
        return lambda number: read_in_graph(read, number, specs)

    def _renderer(self, generator: Generator) -> Callable[[tf.Tensor], Any]:
        @functools.lru_cache(1)
        def batch(number: int) -> Any:
            example = generator.render((self._seed, number), _RENDERED_AT_ONCE).example()
            return tf.nest.map_structure(np.asarray, example)

        def read(number: int) -> Any:
            which, row = divmod(int(number), _RENDERED_AT_ONCE)
            return tf.nest.map_structure(lambda each: each[row], batch(which))

        # This compiles it now, and not in a thread of `tf.data` while a step is being compiled.
        specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), read(0))
        return lambda number: read_in_graph(read, number, specs)


def by_largest_remainders(due: np.ndarray) -> np.ndarray:
    """Whole numbers with the same sum."""
    counts = np.floor(due).astype(int)
    counts[np.argsort(counts - due, kind="stable")[: round(due.sum()) - counts.sum()]] += 1
    return counts


def _checked_spec(dataset: tf.data.Dataset) -> tuple[Any, ...]:
    spec = dataset.element_spec
    if not (isinstance(spec, tuple) and 1 <= len(spec) <= 3):
        raise ValueError(
            "an example must be (inputs,), (inputs, labels) or (inputs, labels, weights), where "
            f"several inputs or labels are in a tuple or a dict. Got {spec}"
        )
    if dataset.cardinality() == 0:
        raise ValueError("there are no examples in the data set")
    return spec


def _checked_pairs(source: Any) -> list[Pair]:
    if not isinstance(source, Sequence) or isinstance(source, str):
        raise ValueError(
            "a source is a generator, a list of data.Pair or a tf.data.Dataset, "
            f"not a {type(source).__name__}"
        )
    if not source:
        raise ValueError("there are no pairs to train on")
    first = source[0]
    is_list_of_pairs = isinstance(first, Sequence) and any(isinstance(x, Pair) for x in first)
    if is_list_of_pairs or isinstance(first, Generator | tf.data.Dataset):
        raise ValueError("several sources become one through data.mix(sources, weights)")
    return list(map(as_pair, source))


def _alike(parts: list[tf.data.Dataset]) -> list[tf.data.Dataset]:
    """One part may mask its pixels, another weigh them, and a third do neither."""
    kinds = {spec.dtype for part in parts for spec in tf.nest.flatten(part.element_spec[2:])}
    kind = next(iter(kinds)) if len(kinds) == 1 else tf.float32

    def weighted(inputs: Any, labels: Any, weights: Any = None) -> Any:
        if weights is None and tf.is_tensor(labels):
            weights = tf.ones_like(labels[..., 0])
        return inputs, labels, tf.cast(weights, kind) if tf.is_tensor(weights) else weights

    parts = [part.map(weighted) for part in parts] if kinds else parts
    for number, part in enumerate(parts[1:], start=2):
        first, other = (_outline(each.element_spec) for each in (parts[0], part))
        if first != other:
            raise ValueError(
                f"mixed sources must have examples of one kind, but source 1 has {first} and "
                f"source {number} has {other}"
            )
    return parts


def _outline(spec: Any) -> Any:
    """The structure, types and ranks, without the sizes."""
    return tf.nest.map_structure(lambda x: x and f"{x.dtype.name} of rank {x.shape.rank}", spec)
