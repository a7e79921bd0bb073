"""Scores a network on pairs that it is not trained on."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops import data, geometry, losses, metrics
from tf_flowops._core.fields import known_flow
from tf_flowops.functional import backward_warp
from tf_flowops.training._batches import Batches, Source, is_labelled
from tf_flowops.training._network import Network

_SEED = -1  # which no recipe can have


class Validation:
    """Pairs with true flow score their end-point error, and others their warping error."""

    def __init__(self, network: Network, source: Source, count: int, batches: Batches) -> None:
        if isinstance(source, Sequence) and not source:
            raise ValueError("there are no pairs to validate on")
        self._network, self._source, self._count, self._training = network, source, count, batches
        self._is_labelled = is_labelled(source)
        self.column = "validation_epe" if self._is_labelled else "validation_warping_error"
        self._size: Any = None

    def run(self, xla: bool) -> tuple[float, tuple[Any, ...]]:
        """The mean of the pairs' errors, and a batch's first frames, its flow and any truth."""
        errors: list[float] = []
        shown: tuple[Any, ...] = ()
        xla = xla and isinstance(self._source, data.Generator)
        for batch in self._batches():
            flow, error, counts = self._score(batch, xla)
            errors += list(error.numpy()[counts.numpy()])
            shown = shown or (batch[0][0], flow, *batch[1:2])
        if not errors:
            raise ValueError("the validation pairs have no labelled pixel")
        return float(np.mean(errors)), shown

    def _score(self, batch: Any, xla: bool) -> Any:
        try:
            return self._scorers[xla](batch, self._size)
        except (ValueError, tf.errors.InvalidArgumentError):
            if self._size:
                raise
            # A user's network need not take frames of any size but the one that it trains on.
            self._size = self._training.size
            return self._scorers[xla](batch, self._size)

    @functools.cached_property
    def _scorers(self) -> dict[bool, Any]:
        """XLA would compile once for each size, and files come in many."""
        options = {"reduce_retracing": True, "autograph": False}
        return {xla: tf.function(self._errors, jit_compile=xla, **options) for xla in (False, True)}

    def _errors(self, batch: Any, size: Any) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """The flow, each pair's error, and whether that counts."""
        (first, second), *labels = batch
        frames = [geometry.resize_image(each, size) if size else each for each in (first, second)]
        with self._network.scoring():
            flow = losses.final_flow(self._network.live(frames, training=False), first)
        if not labels:
            warped = backward_warp(second, flow, border="clamp")
            error = 255 * tf.reduce_mean(tf.abs(first - warped), [1, 2, 3])
            return flow, error, tf.ones_like(error, tf.bool)
        pairs = zip(*(tf.unstack(x, first.shape[0]) for x in (flow, *labels)), strict=True)
        error = [metrics.end_point_error(true, one, *valid) for one, true, *valid in pairs]
        return flow, tf.stack(error), tf.reduce_any(known_flow(*labels)[1], [1, 2])

    def _batches(self) -> Iterable[Any]:
        if isinstance(self._source, data.Generator):
            return self._rendered
        if isinstance(self._source, tf.data.Dataset):
            return self._source.take(self._count).batch(1)
        examples = (pair.read()[: None if self._is_labelled else 1] for pair in self._source)
        return (tf.nest.map_structure(lambda x: tf.constant(x[None]), each) for each in examples)

    @functools.cached_property
    def _rendered(self) -> list[Any]:
        assert isinstance(self._source, data.Generator)
        size = self._training.per_replica
        seeds = [(_SEED, number) for number in range(-(-self._count // size))]
        return [self._training.generated(self._source, seed) for seed in seeds]
