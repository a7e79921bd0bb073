"""Several sources of examples as one."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, integer
from tf_flowops.data._generator import Generator
from tf_flowops.data._random import ALGORITHM
from tf_flowops.data._readers import origins
from tf_flowops.data._stream import Mixture, Stream, by_largest_remainders


def mix(sources: Sequence[Any], weights: Sequence[float] | None = None) -> Any:
    """Several sources as one, in which each has its share of the examples.

    Generators alone give a generator. Any other mix is an endless data set of single examples,
    which has labels if all its sources do. A run on it resumes as its sources would.

    Args:
        sources: generators, readers, lists of `Pair` and data sets of single examples.
        weights: their shares, in any unit and whatever their lengths. The default is equal shares.
    """
    if isinstance(sources, Generator | tf.data.Dataset):
        raise ValueError("mix takes a list of sources, as in mix([first, second], [3, 1])")
    sources = list(sources)
    weights = [1.0] * len(sources) if weights is None else list(weights)
    if not sources or len(weights) != len(sources):
        raise ValueError(
            f"mix needs one or more sources with a weight each, got {len(sources)} source(s) and "
            f"{len(weights)} weight(s)"
        )
    if not (all(0 <= weight < math.inf for weight in weights) and any(weights)):
        raise ValueError(f"weights must be at least 0, and not all 0, got {weights}")
    parts = [source for source, weight in zip(sources, weights, strict=True) if weight]
    shares = [float(weight / sum(weights)) for weight in weights if weight]
    if all(isinstance(part, Generator) for part in parts):
        return MixedGenerator(parts, shares)
    mixture = Mixture(parts, shares)
    dataset = Stream(mixture).dataset(tf.data.Dataset.counter())
    origins[dataset] = mixture
    return dataset


class Joined(NamedTuple):
    """The examples of several generators, as one batch."""

    batch: Any

    def example(self) -> Any:
        return self.batch


class MixedGenerator(Generator):
    """Every batch holds a fixed number of examples of each part, and comes from one XLA program."""

    def __init__(self, parts: Sequence[Generator], shares: Sequence[float]) -> None:
        if len({part.size for part in parts}) > 1:
            sizes = ", ".join(f"{part.name} {part.size}" for part in parts)
            raise ValueError(f"mixed generators must have one size, got {sizes}")
        super().__init__(parts[0].size)
        self.parts, self.shares = tuple(parts), tuple(shares)

    @property
    def name(self) -> str:
        both = zip(self.parts, self.shares, strict=True)
        return " + ".join(f"{share:.3g} {part.name}" for part, share in both)

    @property
    def assets(self) -> Any:
        return [part.assets for part in self.parts]

    def with_assets(self, assets: Any) -> "MixedGenerator":
        other = copy.copy(self)
        both = zip(self.parts, assets, strict=True)
        other.parts = tuple(part.with_assets(own) for part, own in both)
        return other

    def render(self, seed: TensorLike, batch_size: int = 1) -> Joined:
        return self._compiled(seed, integer("batch_size", batch_size))

    def _draw(self, seed: tf.Tensor, batch_size: int) -> Joined:  # type: ignore[override]
        *seeds, choice_seed = tf.unstack(tf.random.split(seed, len(self.parts) + 1, ALGORITHM))
        due = np.multiply(self.shares, batch_size)
        counts = by_largest_remainders(due)
        holds_all = counts.all()
        counts = counts if holds_all else np.ceil(due).astype(int)
        examples = [
            part.render(own, int(count)).example()
            for part, own, count in zip(self.parts, seeds, counts, strict=True)
        ]
        batch = tf.nest.map_structure(_concatenated, *examples)
        if holds_all:
            return Joined(batch)
        rows = _drawn_rows(due, counts, choice_seed)
        return Joined(tf.nest.map_structure(lambda each: tf.gather(each, rows), batch))


def _drawn_rows(due: np.ndarray, counts: np.ndarray, seed: tf.Tensor) -> tf.Tensor:
    """Among `counts` rows of each part, takes its `due` rounded up or down, and on average `due`.

    The dues lie end to end, and a comb of one tooth for each row falls on them at random.
    """
    teeth = tf.range(float(round(due.sum()))) + tf.random.stateless_uniform([], seed, alg=ALGORITHM)
    starts = (np.cumsum(due) - due).astype(np.float32)
    part = tf.reduce_sum(tf.cast(teeth[:, None] >= starts[1:], tf.int32), axis=1)
    within = tf.cast(teeth - tf.gather(starts, part), tf.int32)
    first_rows, last = (
        tf.gather(np.int32(x), part) for x in (np.cumsum(counts) - counts, counts - 1)
    )
    return first_rows + tf.minimum(within, last)


def _concatenated(*batches: tf.Tensor) -> tf.Tensor:
    """One part may mask its pixels where another weighs them."""
    dtype = next((each.dtype for each in batches if each.dtype.is_floating), batches[0].dtype)
    return tf.concat([tf.cast(each, dtype) for each in batches], axis=0)
