"""A flow together with what a network believes about its error."""

import math
from typing import NamedTuple

import tensorflow as tf

NARROW_SCALE = 0.25
"""The usual scale in pixels of the component for pixels that are matched."""
MOST_LOG_SHARPNESS = 3.5
"""How far a third number can lower its log-scale."""
MOST_LOG_WIDTH = 8.0
"""How far the other component's log-scale can rise above that."""
# The mean length of a vector whose two components are Laplace variables of scale 1.
_MEAN_LENGTH = 1 + math.asinh(1) / math.sqrt(2)


class Prediction(NamedTuple):
    """One of a model's flows, and the mixture of two Laplace components that its error follows.

    Attributes:
        flow: [N, h, w, 2]. It spans the frame, and is measured in its own pixels.
        mixture: [N, h, w, 2], or None for a flow that has none. Any two numbers are valid, so a
            convolution can give them: the narrow component's logit, and the wide one's width. A
            third, if there is one, sharpens both, so that the uncertainty can fall below 0.4 px.
    """

    flow: tf.Tensor
    mixture: tf.Tensor | None = None

    @property
    def uncertainty(self) -> tf.Tensor | None:
        """The expected end-point error [N, h, w], in the frames' pixels."""
        if self.mixture is None:
            return None
        logit, log_narrow, log_wide = components(self.mixture)
        scale = tf.sigmoid(logit) * tf.exp(log_narrow) + tf.sigmoid(-logit) * tf.exp(log_wide)
        return _MEAN_LENGTH * NARROW_SCALE * scale


def components(mixture: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """The narrow component's logit, and the log of each one's scale over `NARROW_SCALE`."""
    mixture = tf.cast(mixture, tf.float32)
    width = tf.sigmoid(mixture[..., 1] - 1)
    has_third = mixture.shape[-1] == 3
    log_narrow = (
        -MOST_LOG_SHARPNESS * tf.sigmoid(mixture[..., 2]) if has_third else tf.constant(0.0)
    )
    return mixture[..., 0], log_narrow, MOST_LOG_WIDTH * width + (1 - width) * log_narrow
