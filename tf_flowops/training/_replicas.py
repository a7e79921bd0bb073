"""A step on several devices. One XLA program has one device, so the sum is taken between two.

The weights and the optimizer stay on their own device. Each replica gets the weights as one
vector, and returns what it has learned as another.
"""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tf_flowops.training._network import Network


class Replicas:
    def __init__(
        self, strategy: tf.distribute.Strategy, network: Network, compiled: Callable[..., Any]
    ) -> None:
        self._strategy, self._network, self._compiled = strategy, network, compiled
        trained = set(map(id, network.trainable))
        self._others = [each for each in network.live.variables if id(each) not in trained]
        self._home = network.trainable[0].value.device

    def step(
        self,
        passes: Callable[..., Any],
        update: Callable[[Any], None],
        batches: Any,
        specs: Any,
        scale: tf.Tensor,
    ) -> None:
        """Traces `update(sum of passes(weights, batches, scale))`."""
        trainable, replicas = self._network.trainable, self._strategy.num_replicas_in_sync
        layout: list[Any] = []

        def learn(packed: tf.Tensor, others: list[Any], batches: Any, scale: tf.Tensor) -> Any:
            weights = _unpack(packed, trainable)
            given = list(zip([*trainable, *self._others], [*weights, *others], strict=True))
            with keras.StatelessScope(given, collect_losses=True) as scope:
                before = list(map(scope.get_current_value, self._others))
                lessons = passes(weights, batches, scale)
            after = map(scope.get_current_value, self._others)
            changed = [None if new is old else new for old, new in zip(before, after, strict=True)]
            # Statistics are averaged. The states of random layers are the same everywhere.
            statistics = [x if x is not None and x.dtype.is_floating else None for x in changed]
            counters = [x if x is not None and not x.dtype.is_floating else None for x in changed]
            layout[:] = lessons, statistics
            return _pack(layout), counters

        def apply(total: tf.Tensor, counters: list[Any]) -> None:
            lessons, statistics = _unpack(total, layout)
            for variable, statistic, count in zip(self._others, statistics, counters, strict=True):
                if statistic is not None or count is not None:
                    variable.assign(count if statistic is None else statistic / replicas)
            update(lessons)

        with tf.device(self._home):
            packed = self._compiled(lambda: _pack([each.value for each in trainable]))()
            others = [tf.convert_to_tensor(each.value) for each in self._others]
        # Synchronised batch norm must see the other replicas. All else is traced once for all.
        run: Any = learn
        if not self._network.synchronises:
            run = self._compiled(learn).get_concrete_function(packed, others, specs, scale)

        def on_replica(batches: Any) -> Any:
            shaped = tf.nest.map_structure(lambda x, s: tf.ensure_shape(x, s.shape), batches, specs)
            return run(packed, others, shaped, scale)

        results = self._strategy.run(on_replica, (batches,))
        counters = self._strategy.experimental_local_results(results)[0][1]
        with tf.device(self._home):
            self._compiled(apply)(self._strategy.reduce("SUM", results[0], axis=None), counters)


def _pack(structure: Any) -> tf.Tensor:
    tensors = [each for each in tf.nest.flatten(structure) if each is not None]
    return tf.concat([tf.reshape(tf.cast(each, tf.float32), [-1]) for each in tensors], 0)


def _unpack(vector: tf.Tensor, like: Any) -> Any:
    sizes = [tf.TensorShape(x.shape).num_elements() for x in tf.nest.flatten(like) if x is not None]
    parts = iter(tf.split(vector, sizes))
    return tf.nest.map_structure(
        lambda x: x if x is None else tf.cast(tf.reshape(next(parts), x.shape), x.dtype), like
    )
