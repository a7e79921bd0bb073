"""One level: a recurrent unit that refines the flow from looked-up costs, and then enlarges it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_flowops import functional
from tf_flowops._core.fields import as_xy, pixel_grid, rimmed, size_of
from tf_flowops.losses import Prediction
from tf_flowops.models._blocks import Block, Chain, join
from tf_flowops.models.cascade._parts import aligned, layer, normed

_COST_PER_COSINE = 3.0
_FLOW_FEATURES = 13
# The (dx, dy) of the nine neighbours, in the order of `convex_upsample`'s mask.
_NEIGHBOURS = np.array([(dx, dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1)], np.float32)
_NEVER = -1e4  # as a logit, in any float type


class Refined(NamedTuple):
    state: tf.Tensor
    updates: list[Prediction]
    mask: tf.Tensor  # the logits that enlarge the last update


class Level(Block):
    """The weights of a level.

    Args:
        channels: of the features and the state.
        motion_channels: of the encoded costs.
        pyramid_levels, radius: of the lookup.
        factor: by which the result is enlarged.
    """

    def __init__(
        self,
        channels: int,
        motion_channels: int,
        pyramid_levels: int,
        radius: int,
        factor: int,
        dtype: Any,
    ) -> None:
        super().__init__(dtype)
        self.channels, self.factor = channels, factor
        self.pyramid_levels, self.radius = pyramid_levels, radius
        evidence = pyramid_levels * (2 * radius + 1) ** 2 + _FLOW_FEATURES
        self.padding = aligned(evidence) - evidence
        self.matching = layer(channels, channels, 1, gain=0.7, dtype=dtype)
        self.context = layer(channels, channels, 1, activation="relu", dtype=dtype)
        self.first_state = layer(2 * channels, channels, 1, gain=0.7, dtype=dtype)
        self.fixed_term = layer(channels, 2 * channels, 1, gain=0.5, dtype=dtype)
        self.motion = Chain(
            layer(aligned(evidence), channels, 1, activation="relu", dtype=dtype),
            layer(channels, motion_channels, activation="relu", dtype=dtype),
        )
        self.gate_and_candidate = layer(
            channels + motion_channels, 2 * channels, gain=0.6, use_bias=False, dtype=dtype
        )
        self.head = layer(channels, channels, activation="relu", dtype=dtype)
        self.step_and_mixture = layer(channels, aligned(4), gain=0.05, dtype=dtype)
        self.mask_head = layer(channels, aligned(9 * factor**2), 1, gain=0.2, dtype=dtype)

    def refine(
        self, features: tf.Tensor, state: tf.Tensor, flow: tf.Tensor, taken: Sequence[Any]
    ) -> Refined:
        """Updates `flow` once for each item of `taken`, which is 1, or 0 for pairs that skip it.

        `features` holds the first frames and then the second ones.
        """
        length = (_COST_PER_COSINE / self.channels**0.5) ** 0.5
        first, second = tf.split(normed(self.matching(features), centred=True, length=length), 2)
        look_up = functional.CorrelationPyramid(first, second, self.pyramid_levels, self.radius)
        context = self.context(tf.split(features, 2)[0])
        state = tf.tanh(self.first_state(join(context, state)))
        fixed = self.fixed_term(context)
        grid = pixel_grid(*size_of(features))
        updates = []
        for takes in taken:
            flow = tf.stop_gradient(flow)
            evidence = join(look_up(grid + flow), _bounded_features(flow, grid))
            motion = self.motion(tf.pad(evidence, [(0, 0)] * 3 + [(0, self.padding)]))
            gate, candidate = tf.split(self.gate_and_candidate(join(state, motion)) + fixed, 2, -1)
            state += tf.cast(takes, state.dtype) * tf.sigmoid(gate) * (tf.tanh(candidate) - state)
            hidden = self.head(state)
            outputs = tf.cast(self.step_and_mixture(hidden), tf.float32)
            flow += takes * outputs[..., :2]
            updates.append(Prediction(flow, outputs[..., 2:4]))
        return Refined(state, updates, self._mask(hidden, grid))

    def _mask(self, hidden: tf.Tensor, grid: tf.Tensor) -> tf.Tensor:
        """Neighbours outside the map, which would count as zero flow, get no weight."""
        (height, width), places = size_of(hidden), self.factor**2
        outside = _margin(grid[:, :, None] + _NEIGHBOURS, (height, width)) < 0
        # Broadcast, since an export would store the repeated constant, which outweighs the network.
        barred = tf.reshape(_NEVER * tf.cast(outside, hidden.dtype), [-1, 9, 1])
        logits = tf.reshape(
            self.mask_head(hidden)[..., : 9 * places], [-1, height * width, 9, places]
        )
        return tf.reshape(logits + barred, [-1, height, width, 9 * places])


def _margin(positions: tf.Tensor, size: Sequence[Any]) -> tf.Tensor:
    """How far inside a map each position lies."""
    x, y = tf.unstack(tf.minimum(positions, as_xy(size) - 1 - positions), 2, axis=-1)
    return tf.minimum(x, y)


def _bounded_features(flow: tf.Tensor, grid: tf.Tensor) -> tf.Tensor:
    """The flow, its slopes and its bend, in a form that no speed or frame size takes out of range.

    The differences are taken here, in float32, since half precision would round them away.
    """
    around = rimmed(flow)
    left, right = around[:, 1:-1, :-2], around[:, 1:-1, 2:]
    above, below = around[:, :-2, 1:-1], around[:, 2:, 1:-1]
    bend = flow - (left + right + above + below) / 4
    margin = _margin(grid + flow, size_of(flow))[..., None]
    parts = [flow, 0.1 * flow, 2 * (right - left), 2 * (below - above), 2 * bend, 0.25 * bend]
    return tf.tanh(tf.concat([*parts, margin + 0.5], -1))
