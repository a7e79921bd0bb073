"""The kernels compute in float32, so float64 goes to the twins."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_flowops._native import raw_ops
from tf_flowops.reference import raw_ops as twins


def ops_for(features: tf.Tensor) -> Any:
    """The raw ops that keep the precision of `features`."""
    return _CheckedTwins() if features.dtype == tf.float64 else raw_ops


class _CheckedTwins:
    """Twins do not check every shape, so each waits for the native op to accept its arguments."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments, **options: checked_twin(
            getattr(twins, name), getattr(raw_ops, name), *arguments, **options
        )


@tf.autograph.experimental.do_not_convert
def checked_twin(
    twin: Callable[..., Any], native: Callable[..., Any], *arguments: Any, **options: Any
) -> Any:
    def call(function: Callable[..., Any], change: Callable[[tf.Tensor], tf.Tensor]) -> Any:
        changed, named = tf.nest.map_structure(
            lambda value: change(value) if getattr(value, "dtype", None) == tf.float64 else value,
            (arguments, options),
        )
        return function(*changed, **named)

    rough = tf.nest.flatten(call(native, lambda x: tf.cast(tf.stop_gradient(x), tf.float32)))[0]
    # A graph would drop a mere control dependency on an op whose result nothing reads.
    nonzeros = tf.reduce_sum(tf.cast(tf.not_equal(tf.reshape(rough, [-1])[:1], 0), tf.float64))
    zero = tf.cast(nonzeros < 0, tf.float64)
    exact = call(twin, lambda x: x + zero)
    return tf.nest.map_structure(lambda result: tf.ensure_shape(result, rough.shape), exact)
