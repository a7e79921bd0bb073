"""Each replica's batches, from any step on."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_flowops import data
from tf_flowops._core.files import read_in_graph
from tf_flowops._core.specs import LABELLED_SPEC, UNLABELLED_SPEC
from tf_flowops._native import supports_jit
from tf_flowops._native.xla import settle_trace_number
from tf_flowops.training._recipe import Recipe

Source: TypeAlias = data.Generator | Sequence[data.Pair] | tf.data.Dataset


def is_labelled(source: Source) -> bool:
    if isinstance(source, Sequence):
        return all(pair.flow is not None for pair in source)
    return isinstance(source, data.Generator) or len(source.element_spec) > 1


class Batches:
    def __init__(self, source: Source, recipe: Recipe, strategy: tf.distribute.Strategy) -> None:
        self.source, self._recipe, self._strategy = source, recipe, strategy
        self.per_replica, rest = divmod(recipe.batch_size, strategy.num_replicas_in_sync)
        if rest:
            raise ValueError(
                f"a batch of {recipe.batch_size} cannot be shared evenly "
                f"between {strategy.num_replicas_in_sync} devices"
            )
        if isinstance(source, Sequence) and not source:
            raise ValueError("there are no pairs to train on")
        if not (is_labelled(source) or recipe.unsupervised):
            raise ValueError("the data has no flow, so it needs unsupervised training")
        self._specs: Any = UNLABELLED_SPEC if recipe.unsupervised else LABELLED_SPEC
        if (
            isinstance(source, tf.data.Dataset)
            and len(self._specs) == len(source.element_spec) == 3
        ):
            kind = tf.float32 if source.element_spec[2].dtype.is_floating else tf.bool
            self._specs = (*LABELLED_SPEC[:2], tf.TensorSpec([None, None], kind))
        size: Any = source.size if isinstance(source, data.Generator) else recipe.size
        self.size = size
        self.specs = tf.nest.map_structure(
            lambda spec: tf.TensorSpec([self.per_replica, *size, *spec.shape[2:]], spec.dtype),
            self._specs,
        )
        self._unreadable: Exception | None = None
        is_alone = strategy is tf.distribute.get_strategy()
        self._devices = () if is_alone else strategy.extended.worker_devices
        if isinstance(source, data.Generator):
            example = self._traced().structured_outputs[0][: len(self._specs)]
            self.specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), example)

    def starting_at(self, step: int) -> Iterator[Any]:
        if isinstance(self.source, data.Generator):
            draw = self._rendered(step)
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

    def _traced(self) -> Any:
        return self._renderer.get_concrete_function(tf.TensorSpec([2], tf.int64), self._assets[0])

    def generated(self, generator: data.Generator, seed: tuple[int, int]) -> Any:
        """One replica's batch, from the program that training has compiled if that can make it."""
        if not (isinstance(self.source, data.Generator) and self.source.draws_like(generator)):
            return generator.render(seed, self.per_replica).example()
        with self._on_device(0):
            return self._renderer(tf.constant(seed, tf.int64), generator.assets)[0]

    @functools.cached_property
    def _renderer(self) -> Any:
        """Makes a batch and the next seed from a seed.

        A seed from the host would make it wait for the device at every step.
        """
        source: Any = self.source
        stride = np.array([0, self._strategy.num_replicas_in_sync])

        # Without CUDA kernels the renderer needs the CPU, and one XLA program has one device.
        @tf.function(jit_compile=supports_jit(), autograph=False)
        def render(seed: tf.Tensor, assets: Any) -> Any:
            settle_trace_number()
            return source.with_assets(assets).render(
                seed, self.per_replica
            ).example(), seed + stride

        return render

    @functools.cached_property
    def _assets(self) -> list[Any]:
        """The generator's, for each device."""
        source: Any = self.source
        return [source.copied_to(device).assets for device in self._devices] or [source.assets]

    def _on_device(self, index: int) -> contextlib.AbstractContextManager[Any]:
        return tf.device(self._devices[index]) if self._devices else contextlib.nullcontext()

    def _render(self, replica: int, seed: tf.Tensor) -> Any:
        index = replica % len(self._assets)
        with self._on_device(index):
            return self._renderer(seed, self._assets[index])

    def _rendered(self, step: int) -> Callable[[], Any]:
        seeds: dict[int, tf.Tensor] = {}

        def draw(replica: tf.distribute.experimental.ValueContext) -> Any:
            number = replica.replica_id_in_sync_group
            if number not in seeds:
                first = step * replica.num_replicas_in_sync + number
                seeds[number] = tf.constant([self._recipe.seed, first], tf.int64)
            example, seeds[number] = self._render(number, seeds[number])
            return example[: len(self._specs)]

        return lambda: self._strategy.experimental_distribute_values_from_function(draw)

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
        augmentation = data.Augmentation(self.size, **self._recipe.augmentation)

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
