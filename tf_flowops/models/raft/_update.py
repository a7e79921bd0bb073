"""The layers of one RAFT iteration."""

from typing import Any

import keras
import tensorflow as tf

from tf_flowops.models._blocks import Block, Chain, convolution, join


def _convolution(
    channels: int, filters: int, size: int | tuple[int, int] = 3, **options: Any
) -> keras.layers.Conv2D:
    start = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    return convolution(channels, filters, size, kernel_initializer=start, **options)


def _rectified(channels: int, filters: int, size: int, dtype: Any) -> keras.layers.Conv2D:
    return _convolution(channels, filters, size, activation="relu", dtype=dtype)


def flow_head(hidden: int, width: int, dtype: Any) -> Chain:
    return Chain(_rectified(hidden, width, 3, dtype), _convolution(width, 2, dtype="float32"))


def mask_head(hidden: int, width: int, factor: int, dtype: Any) -> Chain:
    logits = _convolution(width, 9 * factor**2, 1, dtype=dtype)
    return Chain(_rectified(hidden, width, 3, dtype), logits)


class MotionEncoder(Block):
    """Turns the looked-up costs and the flow into `channels` motion features."""

    def __init__(self, costs: int, small: bool, dtype: Any) -> None:
        super().__init__(dtype)
        if small:
            self.of_costs = Chain(_rectified(costs, 96, 1, dtype))
            self.of_flow = Chain(_rectified(2, 64, 7, dtype), _rectified(64, 32, 3, dtype))
            self.of_both = _rectified(96 + 32, 80, 3, dtype)
        else:
            self.of_costs = Chain(_rectified(costs, 256, 1, dtype), _rectified(256, 192, 3, dtype))
            self.of_flow = Chain(_rectified(2, 128, 7, dtype), _rectified(128, 64, 3, dtype))
            self.of_both = _rectified(192 + 64, 126, 3, dtype)
        self.channels = self.of_both.filters + 2

    def call(self, costs: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
        return join(self.of_both(join(self.of_costs(costs), self.of_flow(flow))), flow)


class ConvolutionalGRU(Block):
    """The paper's three convolutions of [hidden, context, motion], regrouped to do less work.

    The context never changes, so `from_context` gives its part of each, and their biases, once for
    all iterations. The update and reset gates read the same input, so they are one convolution.
    """

    def __init__(
        self, hidden: int, context: int, motion: int, size: tuple[int, int], dtype: Any
    ) -> None:
        super().__init__(dtype)
        self.context_gates = _convolution(context, 2 * hidden, size, dtype=dtype)
        self.context_candidate = _convolution(context, hidden, size, dtype=dtype)
        self.gates = _convolution(hidden + motion, 2 * hidden, size, use_bias=False, dtype=dtype)
        self.candidate = _convolution(hidden + motion, hidden, size, use_bias=False, dtype=dtype)

    def from_context(self, context: tf.Tensor) -> list[tf.Tensor]:
        return [self.context_gates(context), self.context_candidate(context)]

    def call(self, hidden: tf.Tensor, motion: tf.Tensor, fixed: list[tf.Tensor]) -> tf.Tensor:
        update, reset = tf.split(tf.sigmoid(self.gates(join(hidden, motion)) + fixed[0]), 2, -1)
        candidate = tf.tanh(self.candidate(join(reset * hidden, motion)) + fixed[1])
        return hidden + update * (candidate - hidden)
