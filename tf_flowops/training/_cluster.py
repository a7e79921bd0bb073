"""Several devices and several processes."""

import os
from typing import Any

import keras
import numpy as np
import tensorflow as tf


def default_strategy() -> tf.distribute.Strategy:
    """All workers that `TF_CONFIG` names, or else all GPUs of this machine, or else one device.

    With `TF_CONFIG`, call it before TensorFlow computes anything.
    """
    if os.environ.get("TF_CONFIG"):
        _check_role(tf.distribute.cluster_resolver.TFConfigClusterResolver())
        return tf.distribute.MultiWorkerMirroredStrategy()
    if len(tf.config.list_logical_devices("GPU")) > 1:
        return tf.distribute.MirroredStrategy()
    return tf.distribute.get_strategy()


def _check_role(resolver: tf.distribute.cluster_resolver.ClusterResolver) -> None:
    # TensorFlow takes an evaluator for a cluster of its own, and so for a second chief.
    if resolver.task_type not in (None, "chief", "worker"):
        raise ValueError(
            f"TF_CONFIG makes this process the {resolver.task_type!r}, but a run has only a chief "
            "and workers. The chief validates, and `tf-flowops evaluate` scores its models"
        )


class Cluster:
    """Only the chief reads and writes a run's folder, and it tells the other workers."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.is_distributed = strategy is not tf.distribute.get_strategy()
        self.is_alone = strategy.cluster_resolver is None
        if not self.is_alone:
            _check_role(strategy.cluster_resolver)
        self.is_chief = self.is_alone or strategy.extended.should_checkpoint
        self._sum = tf.function(self._sum_over_workers, autograph=False)

    def first_replica(self, values: Any) -> Any:
        return self._strategy.experimental_local_results(values)[0]

    def from_chief(self, arrays: list[Any]) -> list[Any]:
        """The chief's `arrays`, once every worker has called this with arrays of those shapes."""
        return self._total([each if self.is_chief else np.zeros_like(each) for each in arrays])

    def copy_from_chief(self, variables: list[keras.Variable]) -> None:
        if not self.is_alone:
            values = self.from_chief([each.numpy() for each in variables])
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value)

    def agree(self, clocks: list[float], flags: list[bool]) -> tuple[list[float], list[bool]]:
        """The chief's clocks, and the flags that any worker has raised."""
        times, votes = self._total([np.multiply(clocks, float(self.is_chief)), np.array(flags)])
        return times.tolist(), votes.tolist()

    def _total(self, arrays: list[Any]) -> list[Any]:
        if self.is_alone:
            return arrays
        arrays = list(map(np.asarray, arrays))
        # Collectives carry few types.
        sent = [each if each.dtype.kind == "f" else each.astype(np.int64) for each in arrays]
        totals = zip(self._sum(list(map(tf.constant, sent))), arrays, strict=True)
        return [np.asarray(total, array.dtype) for total, array in totals]

    def _sum_over_workers(self, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
        devices = len(self._strategy.extended.worker_devices)

        def contribution() -> list[tf.Tensor]:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            first = tf.equal(replica % devices, 0)
            return [tf.where(first, tensor, tf.zeros_like(tensor)) for tensor in tensors]

        parts = self._strategy.run(contribution)
        return [self._strategy.reduce("SUM", part, axis=None) for part in parts]
