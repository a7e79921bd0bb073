"""Each replica's batches, from any step on."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_flowops import data
from tf_flowops._core.files import read_in_graph
from tf_flowops._core.specs import LABELLED_SPEC, UNLABELLED_SPEC
from tf_flowops._native import supports_jit
from tf_flowops.training._recipe import Recipe

Source: TypeAlias = data.Scenes | Sequence[data.Pair] | tf.data.Dataset


class Batches:
    def __init__(self, source: Source, recipe: Recipe, strategy: tf.distribute.Strategy) -> None:
        self.source, self._recipe, self._strategy = source, recipe, strategy
        self.per_replica, rest = divmod(recipe.batch_size, strategy.num_replicas_in_sync)
        if rest:
            raise ValueError(
                f"a batch of {recipe.batch_size} cannot be shared evenly "
                f"between {strategy.num_replicas_in_sync} devices"
            )
        self._specs = UNLABELLED_SPEC if recipe.unsupervised else LABELLED_SPEC
        self._size: Any = source.size if isinstance(source, data.Scenes) else recipe.size
        self._unreadable: Exception | None = None
        # One XLA program has one device, and without CUDA kernels the renderer needs the CPU.
        self._render = tf.function(self._rendered, jit_compile=supports_jit(), autograph=False)
        if isinstance(source, Sequence):
            if not source:
                raise ValueError("there are no pairs to train on")
            labelled = all(pair.flow is not None for pair in source)
        else:
            labelled = isinstance(source, data.Scenes) or len(source.element_spec) > 1
        if not (labelled or recipe.unsupervised):
            raise ValueError("the data has no flow, so it needs unsupervised training")

    def blank(self) -> Any:
        """One replica's batch of zeros."""
        return tf.nest.map_structure(
            lambda spec: tf.zeros([self.per_replica, *self._size, *spec.shape[2:]], spec.dtype),
            self._specs,
        )

    def starting_at(self, step: int) -> Iterator[Any]:
        if isinstance(self.source, data.Scenes):
            draw = self._renderer(step)
        else:
            datasets = functools.partial(self._dataset, step)
            draw = iter(self._strategy.distribute_datasets_from_function(datasets)).get_next
        while True:
            try:
                yield draw()
            except tf.errors.OpError:
                # tf.data would bury the reader's message in a traceback.
                if self._unreadable:
                    raise self._unreadable from None
                raise

    def generated(self, seed: tuple[int, int]) -> Any:
        """One replica's batch of `Scenes`, from the program that training has compiled."""
        return self._render(tf.constant(seed, tf.int64))[0]

    def _rendered(self, seed: tf.Tensor) -> tuple[Any, tf.Tensor]:
        """A batch and the next seed. One from the host would make it wait for the device."""
        assert isinstance(self.source, data.Scenes)
        example = self.source.render(seed, self.per_replica).example()
        return example, seed + [0, self._strategy.num_replicas_in_sync]  # noqa: RUF005

    def _renderer(self, step: int) -> Callable[[], Any]:
        def first_seed(replica: tf.distribute.experimental.ValueContext) -> tf.Tensor:
            number = step * replica.num_replicas_in_sync + replica.replica_id_in_sync_group
            return tf.constant([self._recipe.seed, number], tf.int64)

        seeds = self._strategy.experimental_distribute_values_from_function(first_seed)
        render = self._render
        if self._strategy is not tf.distribute.get_strategy():
            render = tf.function(lambda x: self._strategy.run(self._render, (x,)), autograph=False)

        def draw() -> Any:
            nonlocal seeds
            example, seeds = render(seeds)
            return example[: len(self._specs)]

        return draw

    def _dataset(self, step: int, context: tf.distribute.InputContext) -> tf.data.Dataset:
        """Examples are numbered through the run, and each worker takes its part of every batch."""
        batch, workers = self._recipe.batch_size, context.num_input_pipelines
        part, worker = batch // workers, context.input_pipeline_id
        numbers = tf.data.Dataset.counter(step * part).map(
            lambda index: index // part * batch + worker * part + index % part
        )
        if isinstance(self.source, tf.data.Dataset):
            examples = self.source.repeat().shard(workers, worker)
        else:
            examples = numbers.map(self._reader(self.source), tf.data.AUTOTUNE)
        augmentation = data.Augmentation(self._size, **self._recipe.augmentation)

        def augment(example: tuple[Any, ...], number: tf.Tensor) -> tuple[Any, ...]:
            return augmentation(example[: len(self._specs)], tf.stack([self._recipe.seed, number]))

        crops = tf.data.Dataset.zip(examples, numbers).map(augment, tf.data.AUTOTUNE)
        return crops.batch(self.per_replica, drop_remainder=True).prefetch(tf.data.AUTOTUNE)

    def _reader(self, pairs: Any) -> Callable[[tf.Tensor], Any]:
        @functools.lru_cache(2)
        def order(epoch: int) -> np.ndarray:
            return np.random.default_rng([self._recipe.seed, epoch]).permutation(len(pairs))

        def read(number: int) -> tuple[Any, ...]:
            epoch, index = divmod(int(number), len(pairs))
            pair = pairs[order(epoch)[index]]
            try:
                unlabelled = self._recipe.unsupervised
                return (data.Pair(pair.first, pair.second) if unlabelled else pair).read()
            except (OSError, ValueError, ImportError) as error:
                self._unreadable = error
                raise

        return lambda number: read_in_graph(read, number, self._specs)
