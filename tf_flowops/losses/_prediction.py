"""A flow together with what a network believes about its error."""

import math
from typing import NamedTuple

import tensorflow as tf

NARROW_SCALE = 0.25
"""The scale in pixels of the component for pixels that are matched."""
MOST_LOG_WIDTH = 8.0
"""How far the other component's log-scale can rise above that."""
# The mean length of a vector whose two components are Laplace variables of scale 1.
_MEAN_LENGTH = 1 + math.asinh(1) / math.sqrt(2)


class Prediction(NamedTuple):
    """One of a model's flows, and the mixture of two Laplace components that its error follows.

    Attributes:
        flow: [N, h, w, 2]. It spans the frame, and is measured in its own pixels.
        mixture: [N, h, w, 2], or None for a flow that has none. Any two numbers are valid, so a
            convolution can give them: the narrow component's logit, and the wide one's width.
    """

    flow: tf.Tensor
    mixture: tf.Tensor | None = None

    @property
    def uncertainty(self) -> tf.Tensor | None:
        """The expected end-point error [N, h, w], in the frames' pixels."""
        if self.mixture is None:
            return None
        logit, log_width = components(self.mixture)
        scale = tf.sigmoid(logit) + tf.sigmoid(-logit) * tf.exp(log_width)
        return _MEAN_LENGTH * NARROW_SCALE * scale


def components(mixture: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The narrow component's logit, and the log of the wide one's scale over the narrow one's."""
    mixture = tf.cast(mixture, tf.float32)
    return mixture[..., 0], MOST_LOG_WIDTH * tf.sigmoid(mixture[..., 1] - 1)
