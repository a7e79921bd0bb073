"""Scores a model on pairs that it is not trained on."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import tensorflow as tf

from tf_flowops import data, metrics, models
from tf_flowops.training._batches import Batches

HeldOut: TypeAlias = data.Scenes | Sequence[data.Pair]

_SEED = -1  # which no recipe can have


class Validation:
    """Works in the learner's precision and batch size, whose convolutions a GPU tunes anyway."""

    def __init__(
        self,
        model: models.FlowModel,
        learner: models.FlowModel,
        source: HeldOut,
        count: int,
        batches: Batches,
    ) -> None:
        generated = isinstance(source, data.Scenes)
        if isinstance(source, Sequence) and not (source and all(pair.flow for pair in source)):
            raise ValueError("validation needs pairs with true flow")
        self._model = model.clone(dtype=learner.dtype_policy.name)
        self._source, self._count, self._training = source, count, batches
        # XLA would compile once for each size, and files come in many.
        self._judge = tf.function(
            self._flow_and_error,
            jit_compile=learner.jit_compile and generated,
            reduce_retracing=True,
            autograph=False,
        )

    def run(self, model: models.FlowModel) -> tuple[float, tuple[Any, ...]]:
        """The mean of the pairs' end-point errors, and a batch's first frames, flow and truth."""
        self._model.set_weights(model.get_weights())
        errors = []
        shown: tuple[Any, ...] = ()
        for frames, true, valid in self._batches():
            flow, error = self._judge(frames, true, valid)
            errors.append(error)
            shown = shown or (frames[0], flow, true)
        return sum(map(float, errors)) / len(errors), shown

    def _batches(self) -> Iterable[Any]:
        if isinstance(self._source, data.Scenes):
            return self._rendered
        examples = (pair.read() for pair in self._source)
        return (tf.nest.map_structure(lambda x: tf.constant(x[None]), each) for each in examples)

    @functools.cached_property
    def _rendered(self) -> list[Any]:
        assert isinstance(self._source, data.Scenes)
        size = self._training.per_replica
        seeds = [(_SEED, number) for number in range(-(-self._count // size))]
        if self._source is self._training.source:
            return [self._training.generated(seed) for seed in seeds]
        return [self._source.render(seed, size).example() for seed in seeds]

    def _flow_and_error(
        self, frames: Any, true: tf.Tensor, valid: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        flow = self._model(frames)
        return flow, metrics.end_point_error(true, flow, valid)
