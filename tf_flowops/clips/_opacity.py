"""Colours are weighted by their opacity while they move, or unseen ones would bleed into edges."""

import tensorflow as tf

_LEAST = 1e-3  # keeps the colour of what is transparent all round


def weighted(frame: tf.Tensor) -> tf.Tensor:
    return tf.concat([frame[..., :3] * (frame[..., 3:] + _LEAST), frame[..., 3:]], -1)


def unweighted(frame: tf.Tensor) -> tf.Tensor:
    opacity = tf.nn.relu(frame[..., 3:])
    return tf.concat([frame[..., :3] / (opacity + _LEAST), opacity], -1)
