"""FlowNetC."""

from typing import Any

import tensorflow as tf

from tf_flowops import layers
from tf_flowops._core.registry import register
from tf_flowops.models._base import FRAMES_SHAPE
from tf_flowops.models._blocks import Block, Chain, join
from tf_flowops.models.flownet._coarse_to_fine import (
    CoarseToFine,
    flow_head,
    hidden_layer,
    leaky_relu,
    up_layer,
)


class Refinement(Block):
    """Returns a level's features and flow, from the encoder's and from the level above."""

    def __init__(self, skipped: int, above: int, filters: int, dtype: Any) -> None:
        super().__init__(dtype)
        self.feature_up = up_layer(above, filters, activation=leaky_relu, dtype=dtype)
        self.flow_up = up_layer(2, 2, dtype="float32")
        self.channels = skipped + filters + 2
        self.head = flow_head(self.channels)

    def call(
        self, skipped: tf.Tensor, above: tf.Tensor, flow: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        features = join(skipped, self.feature_up(above), self.flow_up(flow))
        return features, self.head(features)


@register
class FlowNetC(CoarseToFine):
    """FlowNetC (Dosovitskiy et al., 2015), as UnFlow builds it."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        dtype = self.dtype_policy
        self.early_stem = Chain(
            hidden_layer(3, 64, 7, strides=2, dtype=dtype),
            hidden_layer(64, 128, 5, strides=2, dtype=dtype),
        )
        self.late_stem = hidden_layer(128, 256, 5, strides=2, dtype=dtype)
        self.correlation = layers.Correlation(
            20, displacement_stride=2, dtype=dtype, data_format="channels_last"
        )
        self.bypass = hidden_layer(256, 32, 1, dtype=dtype)
        self.fusion = hidden_layer(21 * 21 + 32, 256, dtype=dtype)
        self.encoder = [
            Chain(
                hidden_layer(channels, filters, strides=2, dtype=dtype),
                hidden_layer(filters, filters, dtype=dtype),
            )
            for channels, filters in ((256, 512), (512, 512), (512, 1024))
        ]
        above = 1024
        self.head = flow_head(above)
        self.decoders = []
        for skipped, filters in ((512, 512), (512, 256), (256, 128), (128, 64)):
            self.decoders.append(Refinement(skipped, above, filters, dtype))
            above = self.decoders[-1].channels
        self.build(FRAMES_SHAPE)

    def _levels(self, frames: tf.Tensor) -> list[tf.Tensor]:
        early = self.early_stem(frames)
        first, second = tf.split(self.late_stem(early), 2)
        match = join(self.correlation([first, second]), self.bypass(first))
        skipped = [tf.split(early, 2)[0], self.fusion(match)]
        for stage in self.encoder:
            skipped.append(stage(skipped[-1]))
        features = skipped.pop()
        flows = [self.head(features)]
        for decoder in self.decoders:
            features, flow = decoder(skipped.pop(), features, flows[-1])
            flows.append(flow)
        return flows
