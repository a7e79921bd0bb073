"""RAFT's residual encoder, which shrinks frames eightfold."""

from typing import Any

import keras
import tensorflow as tf

from tf_flowops.models._blocks import Block, built, convolution

_EPSILON = 1e-5


def _convolution(channels: int, filters: int, size: int, **options: Any) -> keras.layers.Conv2D:
    start = keras.initializers.VarianceScaling(2.0, "fan_out", "untruncated_normal")
    return convolution(channels, filters, size, kernel_initializer=start, **options)


class NormedConvolution(Block):
    """A convolution and then a norm: "instance", "batch" or None."""

    def __init__(
        self, channels: int, filters: int, size: int, stride: int, norm: str | None, dtype: Any
    ) -> None:
        super().__init__(dtype)
        self.norm = norm
        # At stride 2, "same" would pad unevenly, which is not what published weights expect.
        self.margin = size // 2 if stride > 1 else 0
        padding = "valid" if stride > 1 else "same"
        self.convolution = _convolution(
            channels, filters, size, strides=stride, padding=padding, dtype=dtype
        )
        if norm == "batch":
            batch_norm = keras.layers.BatchNormalization(
                momentum=0.9, epsilon=_EPSILON, dtype=dtype
            )
            self.batch_norm = built(batch_norm, filters)

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self.margin:
            features = tf.pad(features, [[0, 0], [self.margin] * 2, [self.margin] * 2, [0, 0]])
        features = self.convolution(features)
        if self.norm == "batch":
            return self.batch_norm(features, training=training)
        if self.norm == "instance":
            wide = tf.cast(features, tf.float32)
            mean, variance = tf.nn.moments(wide, [1, 2], keepdims=True)
            return tf.cast((wide - mean) * tf.math.rsqrt(variance + _EPSILON), features.dtype)
        return features


class Residual(Block):
    def __init__(
        self, channels: int, filters: int, stride: int, small: bool, norm: str | None, dtype: Any
    ) -> None:
        super().__init__(dtype)
        neck = filters // 4
        if small:
            shapes = [(channels, neck, 1, 1), (neck, neck, 3, stride), (neck, filters, 1, 1)]
        else:
            shapes = [(channels, filters, 3, stride), (filters, filters, 3, 1)]
        self.steps = [NormedConvolution(*shape, norm, dtype) for shape in shapes]
        self.shortcut = (
            NormedConvolution(channels, filters, 1, stride, norm, dtype) if stride > 1 else None
        )

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        kept = features if self.shortcut is None else self.shortcut(features, training=training)
        for step in self.steps:
            features = tf.nn.relu(step(features, training=training))
        return tf.nn.relu(kept + features)


class Encoder(Block):
    def __init__(self, filters: int, small: bool, norm: str | None, dtype: Any) -> None:
        super().__init__(dtype)
        widths = (32, 64, 96) if small else (64, 96, 128)
        channels = widths[0]
        self.stem = NormedConvolution(3, channels, 7, 2, norm, dtype)
        self.blocks = []
        for width, stride in zip(widths, (1, 2, 2), strict=True):
            self.blocks.append(Residual(channels, width, stride, small, norm, dtype))
            self.blocks.append(Residual(width, width, 1, small, norm, dtype))
            channels = width
        self.head = _convolution(channels, filters, 1, dtype=dtype)
        if norm == "instance":
            # Rectified channels share a large mean, which would drown the matches in the
            # correlation and stall early training. Filters that sum to zero cancel it.
            kernel = self.head.kernel
            kernel.assign(kernel - tf.reduce_mean(kernel, axis=2, keepdims=True))

    def call(self, frames: tf.Tensor, training: bool = False) -> tf.Tensor:
        features = tf.nn.relu(self.stem(frames, training=training))
        for block in self.blocks:
            features = block(features, training=training)
        return self.head(features)
