"""Between the channels-first layout of most upstream projects and ours."""

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike


def to_nhwc(name: str, value: TensorLike) -> tf.Tensor:
    tensor = tf.convert_to_tensor(value)
    if tensor.shape.rank not in (4, None):
        raise ValueError(f"{name} must have shape [N, C, H, W], got {tensor.shape.as_list()}")
    return tf.transpose(tensor, [0, 2, 3, 1])


def to_nchw(tensor: tf.Tensor) -> tf.Tensor:
    return tf.transpose(tensor, [0, 3, 1, 2])
