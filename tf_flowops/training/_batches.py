"""Each replica's batches, from any step on."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tf_flowops import data
from tf_flowops._native import supports_jit
from tf_flowops._native.xla import settle_trace_number
from tf_flowops.training._recipe import Recipe

Source: TypeAlias = data.Generator | Sequence[data.Pair] | tf.data.Dataset


class Batches:
    """
    Attributes:
        specs: those of one replica's batch.
        size: the frames' (height, width), unless the examples pass through as they are.
    """

    def __init__(self, source: Source, recipe: Recipe, strategy: tf.distribute.Strategy) -> None:
        self.source, self._recipe, self._strategy = source, recipe, strategy
        self.per_replica, rest = divmod(recipe.batch_size, strategy.num_replicas_in_sync)
        if rest:
            raise ValueError(
                f"a batch of {recipe.batch_size} cannot be shared evenly "
                f"between {strategy.num_replicas_in_sync} devices"
            )
        self.stream = data.Stream(source, recipe.seed)
        is_alone = strategy is tf.distribute.get_strategy()
        self._devices = () if is_alone else strategy.extended.worker_devices
        self._parts = 1 if recipe.unsupervised else None  # of an example that are used
        self.size: Any = source.size if isinstance(source, data.Generator) else recipe.size
        if isinstance(source, data.Generator):
            batch = self._traced().structured_outputs[0][: self._parts]
        else:
            batch = self._shapes_of(self._dataset(0, tf.distribute.InputContext()))
        self.specs = tf.nest.map_structure(
            lambda each: tf.TensorSpec([self.per_replica, *each.shape[1:]], each.dtype), batch
        )

    def starting_at(self, step: int) -> Iterator[Any]:
        if isinstance(self.source, data.Generator):
            draw = self._rendered(step)
        else:
            datasets = functools.partial(self._dataset, step)
            draw = iter(self._strategy.distribute_datasets_from_function(datasets)).get_next
        while True:
            with self._naming_faults():
                batch = draw()
            yield batch

    def _shapes_of(self, batches: tf.data.Dataset) -> Any:
        """Their specs, or where those leave a size open, the first of them."""
        if all(spec.shape.is_fully_defined() for spec in tf.nest.flatten(batches.element_spec)):
            return batches.element_spec
        with self._naming_faults():
            return iter(batches).get_next()

    @contextlib.contextmanager
    def _naming_faults(self) -> Iterator[None]:
        try:
            yield
        except tf.errors.OutOfRangeError:
            raise ValueError("there are no examples in the data set") from None
        except tf.errors.OpError as error:
            if self.stream.unreadable:
                raise self.stream.unreadable from None
            if unequal := re.search(r"Cannot (batch|add) tensor.*\]", error.message):
                raise ValueError(
                    "with augmentation=None, the examples must have one shape: crop or pad them. "
                    f"{unequal[0]}"
                ) from None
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
            return example[: self._parts]

        return lambda: self._strategy.experimental_distribute_values_from_function(draw)

    def _dataset(self, step: int, context: tf.distribute.InputContext) -> tf.data.Dataset:
        """Examples are numbered through the run, and each worker takes its part of every batch."""
        batch, workers = self._recipe.batch_size, context.num_input_pipelines
        part, worker = batch // workers, context.input_pipeline_id
        numbers = tf.data.Dataset.counter(step * part).map(
            lambda index: index // part * batch + worker * part + index % part
        )
        labels = not self._recipe.unsupervised
        examples = self.stream.dataset(numbers, labels, step * batch, (worker, workers))
        if self._recipe.augmentation is not None:
            examples = self._augmented(examples, numbers)
        return examples.batch(self.per_replica, drop_remainder=True).prefetch(tf.data.AUTOTUNE)

    def _augmented(self, examples: tf.data.Dataset, numbers: tf.data.Dataset) -> tf.data.Dataset:
        if not _is_pair_with_flow(examples.element_spec):
            shapes = tf.nest.map_structure(lambda spec: spec.shape, examples.element_spec)
            raise ValueError(
                "augmentation takes single examples of two RGB frames and their flow, but these "
                f"have the shapes {shapes}: unbatch them, or pass Recipe(augmentation=None)"
            )
        options = {"stereo": self.stream.is_stereo, **(self._recipe.augmentation or {})}
        augmentation = data.Augmentation(self.size, **options)

        def augment(example: tuple[Any, ...], number: tf.Tensor) -> tuple[Any, ...]:
            return augmentation(example, tf.stack([self._recipe.seed, number]))

        return tf.data.Dataset.zip(examples, numbers).map(augment, tf.data.AUTOTUNE)


def _is_pair_with_flow(example: Any) -> bool:
    def is_field(spec: Any, *channels: int) -> bool:
        shapes = ([None, None, each] for each in channels)
        return isinstance(spec, tf.TensorSpec) and any(map(spec.shape.is_compatible_with, shapes))

    frames, *labels = example
    is_pair = isinstance(frames, tuple) and len(frames) == 2
    has_flow = all(is_field(flow, 2) for flow in labels[:1])
    return is_pair and has_flow and all(is_field(frame, 1, 3) for frame in frames)
