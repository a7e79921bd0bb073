"""A step on several devices. One XLA program has one device, so the sum is taken between two.

The weights and the optimizer stay on their own device. Each replica gets the weights as one
vector, and returns what it has learned as another.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flowops import _step
from tf_flowops.training._network import Network
from tf_flowops.training._scores import Scores


class Replicas:
    def __init__(
        self,
        strategy: tf.distribute.Strategy,
        network: Network,
        scores: Scores,
        losses: Sequence[Any],
        compiled: Callable[..., Any],
    ) -> None:
        self._strategy, self._network, self._compiled = strategy, network, compiled
        self._losses, self._sums = losses, scores.variables
        parts = (part for loss in keras.tree.flatten(losses) for part in vars(loss).values())
        teachers = [part for part in parts if isinstance(part, keras.Layer)]
        read = {id(x): x for model in (network.live, *teachers) for x in model.variables}
        trained = set(map(id, network.trainable))
        self._others = [each for key, each in read.items() if key not in trained]
        self._home = network.trainable[0].value.device

    def step(
        self,
        passes: Callable[..., Any],
        update: Callable[[Any], None],
        batches: Any,
        specs: Any,
        scale: tf.Tensor,
    ) -> None:
        """Traces `update(sum of passes(weights, batches, shares, scale))`."""
        trainable, replicas = self._network.trainable, self._strategy.num_replicas_in_sync
        layout: list[Any] = []

        def learn(
            packed: tf.Tensor, others: list[Any], batches: Any, shares: Any, scale: Any
        ) -> Any:
            weights = _unpack(packed, trainable)
            given = list(zip([*trainable, *self._others], [*weights, *others], strict=True))
            given += [(each, tf.zeros(each.shape, each.dtype)) for each in self._sums]
            with keras.StatelessScope(given, collect_losses=True) as scope:
                before = list(map(scope.get_current_value, self._others))
                lessons = passes(weights, batches, shares, scale)
            after = map(scope.get_current_value, self._others)
            changed = [None if new is old else new for old, new in zip(before, after, strict=True)]
            # Statistics are averaged. The states of random layers are the same everywhere.
            statistics = [x if x is not None and x.dtype.is_floating else None for x in changed]
            counters = [x if x is not None and not x.dtype.is_floating else None for x in changed]
            layout[:] = lessons, statistics, list(map(scope.get_current_value, self._sums))
            return _pack(layout), counters

        def apply(total: tf.Tensor, counters: list[Any]) -> None:
            lessons, statistics, sums = _unpack(total, layout)
            for variable, added in zip(self._sums, sums, strict=True):
                variable.assign_add(added)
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
            shares = [(tf.TensorSpec([]), tf.TensorSpec([]))] * len(specs)
            run = self._compiled(learn).get_concrete_function(packed, others, specs, shares, scale)

        def on_replica(batches: Any) -> Any:
            shaped = tf.nest.map_structure(lambda x, s: tf.ensure_shape(x, s.shape), batches, specs)
            shares = list(map(_step.label_share, self._losses, shaped))
            return run(packed, others, shaped, shares, scale)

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
