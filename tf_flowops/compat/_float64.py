"""Upstream libraries compute float64 in float64. Our kernels do not, so the twins take it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike

Op = Callable[..., tf.Tensor]


def keeping_float64(native: Op, twin: Op) -> Op:
    """Calls `native`, or `twin` if the first argument is float64."""

    def call(first: TensorLike, *arguments: Any, **options: Any) -> tf.Tensor:
        first = tf.convert_to_tensor(first)
        result = native(first, *arguments, **options)  # the twins do not check every shape
        if first.dtype != tf.float64:
            return result
        return twin(first, *map(_widened, arguments), **options)

    return call


def position_type(image: tf.Tensor) -> tf.DType:
    return tf.float64 if image.dtype == tf.float64 else tf.float32


def _widened(value: Any) -> Any:
    is_array = isinstance(value, np.ndarray) or tf.is_tensor(value)
    return tf.cast(value, tf.float64) if is_array else value
