"""RAFT."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_flowops import layers, reference
from tf_flowops._core.arguments import TensorLike, choice, integer
from tf_flowops._core.fields import as_xy, pixel_grid, size_of
from tf_flowops._core.registry import register
from tf_flowops.models._base import FRAMES_SHAPE
from tf_flowops.models._framing import Framing, read_at
from tf_flowops.models._padded import PaddedModel
from tf_flowops.models.raft._encoder import Encoder
from tf_flowops.models.raft._update import ConvolutionalGRU, MotionEncoder, flow_head, mask_head

_FACTOR = 8
_LEVELS = 4
_MOST_ITERATIONS = 1000


@register
class RAFT(PaddedModel):
    """RAFT (Teed and Deng, 2020), on a lookup whose memory grows in step with the pixels.

    Args:
        size: "full" or "small".
        convex: whether flow is upsampled by learned convex weights, or else bilinearly. The
            default is the paper's: True for "full" and False for "small".
        iterations: how often the flow is refined, unless a call says otherwise.
    """

    safe_in_half = True
    _multiple = _FACTOR

    def __init__(
        self, size: str = "full", *, convex: bool | None = None, iterations: int = 12, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.size = choice("size", size, ("full", "small"))
        small, dtype = size == "small", self.dtype_policy
        self.convex = not small if convex is None else convex
        self.iterations = integer("iterations", iterations, 1, _MOST_ITERATIONS)
        self.radius, self.hidden_channels = (3, 96) if small else (4, 128)
        hidden, context, width = self.hidden_channels, *((64, 128) if small else (128, 256))

        self.feature_encoder = Encoder(width, small, "instance", dtype)
        self.context_encoder = Encoder(hidden + context, small, None if small else "batch", dtype)
        self.correlation_pyramid = layers.CorrelationPyramid(
            _LEVELS, dtype=dtype, data_format="channels_last"
        )
        self.correlation_lookup = layers.CorrelationLookup(
            self.radius, dtype=dtype, data_format="channels_last"
        )
        self.cost_encoder = MotionEncoder(_LEVELS * (2 * self.radius + 1) ** 2, small, dtype)
        self.grus = [
            ConvolutionalGRU(hidden, context, self.cost_encoder.channels, window, dtype)
            for window in ([(3, 3)] if small else [(1, 5), (5, 1)])
        ]
        self.flow_head = flow_head(hidden, width, dtype)
        if self.convex:
            self.convex_mask = mask_head(hidden, width, _FACTOR, dtype)
            self.convex_upsample = layers.ConvexUpsample(
                _FACTOR, dtype=dtype, data_format="channels_last"
            )
        self.build(FRAMES_SHAPE)

    def get_config(self) -> dict[str, Any]:
        own = {"size": self.size, "convex": self.convex, "iterations": self.iterations}
        return {**super().get_config(), **own}

    def call(  # type: ignore[override]
        self,
        inputs: Any,
        iterations: int | None = None,
        initial_flow: TensorLike | None = None,
        training: bool = False,
    ) -> tf.Tensor:
        """The flow [N, H, W, 2] for `inputs`, which is `[first, second]`.

        `initial_flow` is a first guess [N, h, w, 2] that spans the frame and is measured in its
        own pixels, such as the previous result.
        """
        return self._flows(inputs, iterations, initial_flow, training, every=False)[-1]

    def predictions(  # type: ignore[override]
        self,
        inputs: Any,
        training: bool = False,
        *,
        iterations: int | None = None,
        initial_flow: TensorLike | None = None,
    ) -> list[tf.Tensor]:
        return self._flows(inputs, iterations, initial_flow, training, every=True)

    def _flows(
        self,
        inputs: Any,
        iterations: int | None,
        initial_flow: TensorLike | None,
        training: bool,
        every: bool,
    ) -> list[tf.Tensor]:
        frames, framing = self._padded(inputs)
        iterations = self.iterations if iterations is None else iterations
        iterations = integer("iterations", iterations, 1, _MOST_ITERATIONS)
        start = None if initial_flow is None else framing.on_cells(initial_flow, frames, _FACTOR)
        states = self._refine(frames, start, iterations, every, training)
        # All iterations are upsampled as one batch, which is less to compile and to launch.
        flow, hidden = (tf.concat(parts, 0) for parts in zip(*states, strict=True))
        return tf.split(self._upsample(flow, hidden, framing), len(states))

    def _refine(
        self,
        frames: tf.Tensor,
        flow: tf.Tensor | None,
        iterations: int,
        every: bool,
        training: bool,
    ) -> list[tuple[tf.Tensor, tf.Tensor]]:
        """The coarse flow and the hidden state after every iteration, or after the last."""
        look_up = self._lookup(*tf.split(self.feature_encoder(frames, training=training), 2))
        context = self.context_encoder(tf.split(frames, 2)[0], training=training)
        hidden, context = tf.split(context, [self.hidden_channels, -1], axis=-1)
        hidden, context = tf.tanh(hidden), tf.nn.relu(context)
        fixed = [gru.from_context(context) for gru in self.grus]
        grid = pixel_grid(*size_of(hidden))
        if flow is None:
            flow = tf.zeros_like(hidden[..., :2], tf.float32)
        states: list[tuple[tf.Tensor, tf.Tensor]] = []
        for _ in range(iterations):
            flow = tf.stop_gradient(flow)
            motion = self.cost_encoder(look_up(grid + flow), flow)
            for gru, its_fixed in zip(self.grus, fixed, strict=True):
                hidden = gru(hidden, motion, its_fixed)
            flow += self.flow_head(hidden)
            states = [*states, (flow, hidden)] if every else [(flow, hidden)]
        return states

    def _lookup(self, first: tf.Tensor, second: tf.Tensor) -> Callable[[tf.Tensor], tf.Tensor]:
        if self.reference_ops:
            return reference.CorrelationPyramid(first, second, _LEVELS, self.radius)
        pyramid = self.correlation_pyramid([first, second])
        return lambda coords: self.correlation_lookup([pyramid, coords])

    def _upsample(self, flow: tf.Tensor, hidden: tf.Tensor, framing: Framing) -> tf.Tensor:
        if self.convex:
            return framing.crop(self.convex_upsample([flow, self.convex_mask(hidden)]))
        corners_aligned = (as_xy(size_of(flow)) - 1) / (as_xy(framing.padded_size) - 1)
        return read_at(_FACTOR * flow, framing.positions(framing.size) * corners_aligned)
