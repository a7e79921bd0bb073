"""Several devices and several processes."""

import os
from typing import Any

import tensorflow as tf


def default_strategy() -> tf.distribute.Strategy:
    """All workers that `TF_CONFIG` names, or else all GPUs of this machine, or else one device.

    With `TF_CONFIG`, call it before TensorFlow computes anything.
    """
    if os.environ.get("TF_CONFIG"):
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


class Cluster:
    """Only the chief reads and writes a run's folder, and it tells the other workers."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self._alone = strategy.cluster_resolver is None
        self.is_chief = self._alone or strategy.extended.should_checkpoint
        self._broadcast = tf.function(self._from_first_replica, autograph=False)

    def from_chief(self, arrays: list[Any]) -> list[Any]:
        """The chief's `arrays`, once every worker has called this with arrays of those shapes."""
        if self._alone:
            return arrays
        return [x.numpy() for x in self._broadcast([tf.constant(array) for array in arrays])]

    def _from_first_replica(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        def contribution() -> list[tf.Tensor]:
            first = tf.equal(tf.distribute.get_replica_context().replica_id_in_sync_group, 0)
            return [tf.where(first, tensor, tf.zeros_like(tensor)) for tensor in tensors]

        parts = self._strategy.run(contribution)
        return [self._strategy.reduce("SUM", part, axis=None) for part in parts]
