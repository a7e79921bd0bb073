"""Small sums over images [N, H, W, C], in the ways that are quick as a graph on both devices."""

from collections.abc import Callable

import tensorflow as tf

from tf_flowops._core.fields import rimmed


def extremes(first: tf.Tensor, second: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The least and the greatest value of each pair, as [N, 1, 1, 1]."""
    darker, brighter = tf.minimum(first, second), tf.maximum(first, second)
    return of_each(tf.reduce_min, darker), of_each(tf.reduce_max, brighter)


def of_each(
    reduce: Callable[..., tf.Tensor], images: tf.Tensor, channels: bool = True
) -> tf.Tensor:
    """Column by column first, or a GPU would give each whole frame to one block of threads."""
    return reduce(reduce(images, 1, keepdims=True), [2, 3] if channels else 2, keepdims=True)


def channel_mean(images: tf.Tensor) -> tf.Tensor:
    return tf.add_n(tf.split(images, images.shape[-1], -1)) / images.shape[-1]


def speed(flow: tf.Tensor) -> tf.Tensor:
    return tf.sqrt(2 * channel_mean(tf.square(flow)))


def softened(images: tf.Tensor) -> tf.Tensor:
    for _ in range(2):
        images = tf.nn.avg_pool2d(rimmed(images), 3, 1, "VALID")
    return images
