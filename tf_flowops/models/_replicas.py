"""What makes several replicas train as one device would on their joint batch."""

import keras
import tensorflow as tf


def count() -> int:
    return tf.distribute.get_strategy().num_replicas_in_sync


def mean(own: tf.Tensor) -> tf.Tensor:
    return own if count() == 1 else tf.distribute.get_replica_context().all_reduce("MEAN", own)


def for_clipping(gradients: list[tf.Tensor], optimizer: keras.Optimizer) -> list[tf.Tensor]:
    """Keras clips each replica's gradients and then sums. So the first replica gets the sum."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if count() == 1 or not (inner.global_clipnorm or inner.clipnorm or inner.clipvalue):
        return gradients
    replica = tf.distribute.get_replica_context()
    is_first = tf.equal(replica.replica_id_in_sync_group, 0)
    return [
        total * tf.cast(is_first, total.dtype) for total in replica.all_reduce("SUM", gradients)
    ]
