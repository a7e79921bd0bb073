"""FlowNet's spelling of correlation, which UnFlow and TensorFlow Addons share."""

import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.arguments import TensorLike, integer
from tf_flowops._core.correlation_window import centred_window


def padded_correlation(
    first: TensorLike,
    second: TensorLike,
    kernel_size: int,
    max_displacement: int,
    pad: int,
    stride_1: int,
    stride_2: int,
) -> tf.Tensor:
    """Channels last. A `pad` below `max_displacement` crops the output."""
    window = centred_window(
        max_displacement, integer("stride_2", stride_2), kernel_size, integer("stride_1", stride_1)
    )
    padding = integer("pad", pad, minimum=0) - max_displacement
    return functional.correlate(first, second, window._replace(padding=(padding, padding)))
