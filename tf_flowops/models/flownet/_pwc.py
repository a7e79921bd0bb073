"""PWC-Net."""

import itertools
from typing import Any

import tensorflow as tf

from tf_flowops import layers
from tf_flowops._core.registry import register
from tf_flowops.geometry import in_frame
from tf_flowops.models._base import FRAMES_SHAPE
from tf_flowops.models._blocks import Block, Chain, join
from tf_flowops.models.flownet._coarse_to_fine import (
    LEVELS,
    UNIT,
    CoarseToFine,
    flow_head,
    hidden_layer,
    leaky_relu,
    up_layer,
)

_PYRAMID_CHANNELS = (3, 16, 32, 64, 96, 128, 196)  # by level
_DECODER_FILTERS = (128, 128, 96, 64, 32)
_CONTEXT_FILTERS = (128, 128, 128, 96, 64, 32)
_CONTEXT_DILATIONS = (1, 2, 4, 8, 16, 1)
_DISPLACEMENT = 4


class DenseDecoder(Block):
    """Returns a level's state, in which each layer has joined its input, and its flow."""

    def __init__(self, channels: int, dtype: Any) -> None:
        super().__init__(dtype)
        *inputs, self.channels = itertools.accumulate(_DECODER_FILTERS, initial=channels)
        self.steps = [
            hidden_layer(count, filters, dtype=dtype)
            for count, filters in zip(inputs, _DECODER_FILTERS, strict=True)
        ]
        self.head = flow_head(self.channels)

    def call(self, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        for step in self.steps:
            state = join(step(state), state)
        return state, self.head(state)


@register
class PWCNet(CoarseToFine):
    """PWC-Net (Sun, Yang, Liu and Kautz, 2018): pyramid, warping and cost volume."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        dtype = self.dtype_policy
        self.encoder = [
            Chain(
                hidden_layer(channels, filters, strides=2, dtype=dtype),
                hidden_layer(filters, filters, dtype=dtype),
                hidden_layer(filters, filters, dtype=dtype),
            )
            for channels, filters in itertools.pairwise(_PYRAMID_CHANNELS)
        ]
        self.feature_warp = layers.BackwardWarp(dtype=dtype, data_format="channels_last")
        self.correlation = layers.Correlation(
            _DISPLACEMENT, dtype=dtype, data_format="channels_last"
        )
        costs = (2 * _DISPLACEMENT + 1) ** 2
        inputs = [costs] + [costs + _PYRAMID_CHANNELS[level] + 4 for level in LEVELS[1:]]
        self.decoders = [DenseDecoder(channels, dtype) for channels in inputs]
        *handed_down, finest = (decoder.channels for decoder in self.decoders)
        self.flow_ups = [up_layer(2, 2, dtype="float32") for _ in handed_down]
        self.feature_ups = [up_layer(channels, 2, dtype=dtype) for channels in handed_down]
        widths = itertools.pairwise((finest, *_CONTEXT_FILTERS))
        self.context = Chain(
            *(
                hidden_layer(channels, filters, dilation_rate=dilation, dtype=dtype)
                for (channels, filters), dilation in zip(widths, _CONTEXT_DILATIONS, strict=True)
            ),
            flow_head(_CONTEXT_FILTERS[-1]),
        )
        self.build(FRAMES_SHAPE)

    def _levels(self, frames: tf.Tensor) -> list[tf.Tensor]:
        pyramid = [frames]
        for stage in self.encoder:
            pyramid.append(stage(pyramid[-1]))
        state, flow = self.decoders[0](self._cost(*tf.split(pyramid[LEVELS[0]], 2)))
        flows = [flow]
        for level, decoder, flow_up, feature_up in zip(
            LEVELS[1:], self.decoders[1:], self.flow_ups, self.feature_ups, strict=True
        ):
            first, second = tf.split(pyramid[level], 2)
            coarse = flow_up(flows[-1])
            shift = coarse * (UNIT / 2**level)
            warped = self.feature_warp([second, shift])
            warped *= tf.cast(in_frame(shift)[..., None], warped.dtype)
            state, flow = decoder(join(self._cost(first, warped), first, coarse, feature_up(state)))
            flows.append(flow)
        flows[-1] += self.context(state)
        return flows

    def _cost(self, first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
        return leaky_relu(self.correlation([first, second]))
