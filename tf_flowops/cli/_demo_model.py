"""The demo's network: a small PWC-Net that learns from the photometric error alone."""

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import backward_warp, layers
from tf_flowops.models import leaky_relu

TRAINING_SIZE = (192, 288)
LEVEL_CHANNELS = (16, 24, 32, 32)  # at 1/2 to 1/16 of that size
SMOOTHNESS = 0.05
EDGE_SHARPNESS = 10.0
LAST = "channels_last"  # whatever Keras's own setting is


def convolve(channels: int, stride: int = 1) -> keras.Layer:
    return keras.layers.Conv2D(
        channels, 3, stride, "same", LAST, activation=lambda x: leaky_relu(x, 0.2)
    )


def small_pwc_net() -> keras.Model:
    """Two frames to the flow of each level, coarsest first, in that level's pixels."""
    frames = [keras.Input((*TRAINING_SIZE, 3)), keras.Input((*TRAINING_SIZE, 3))]
    pyramid = [[frame - 0.5 for frame in frames]]
    for channels in LEVEL_CHANNELS:
        encode = keras.Sequential([convolve(channels, 2), convolve(channels)])
        pyramid.append([encode(features) for features in pyramid[-1]])

    flows: list[keras.KerasTensor] = []
    for first, second in reversed(pyramid[1:]):
        prior = (
            [2 * keras.layers.UpSampling2D(2, LAST, interpolation="bilinear")(flows[-1])]
            if flows
            else []
        )
        if prior:
            second = layers.BackwardWarp(data_format=LAST)([second, *prior])
        unit = keras.layers.LayerNormalization()
        hidden = keras.layers.concatenate(
            [layers.Correlation(3, data_format=LAST)([unit(first), unit(second)]), first, *prior]
        )
        for channels in (32, 24):
            hidden = convolve(channels)(hidden)
        change = keras.layers.Conv2D(2, 3, 1, "same", LAST, kernel_initializer="zeros")(hidden)
        flows.append(keras.layers.Identity(name=f"width_{first.shape[2]}")(sum(prior, change)))
    return keras.Model(frames, flows)


def photometric_loss(frames: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    """How badly `flow` rebuilds the first of two stacked frames, and how rough it is."""
    first, second = tf.split(frames, 2, axis=-1)
    in_frame = tf.stop_gradient(backward_warp(tf.ones_like(second[..., :1]), flow))
    residual = first - backward_warp(second, flow, border="clamp")
    # The residual's slopes do not mind a change of lighting.
    mismatch = tf.abs(residual) / 4 + sum(map(tf.abs, tf.image.image_gradients(residual)))
    loss = tf.reduce_mean(in_frame * mismatch)
    for image_step, flow_step in zip(
        tf.image.image_gradients(first), tf.image.image_gradients(flow), strict=True
    ):
        flatness = tf.exp(-EDGE_SHARPNESS * tf.reduce_mean(tf.abs(image_step), -1, keepdims=True))
        loss += SMOOTHNESS * tf.reduce_mean(flatness * tf.abs(flow_step))
    return loss


def learn_flow(first: np.ndarray, second: np.ndarray, steps: int) -> np.ndarray:
    """Trains a new network on this one pair, and returns its flow at the frames' size."""

    def shrink(size: tuple[int, int]) -> list[tf.Tensor]:
        return [tf.image.resize(frame[None], size, antialias=True) for frame in (first, second)]

    model = small_pwc_net()
    rate = keras.optimizers.schedules.CosineDecay(0.0, steps, warmup_target=2e-3, warmup_steps=20)
    model.compile(keras.optimizers.Adam(rate), [photometric_loss] * len(model.outputs))
    frames = tuple(shrink(TRAINING_SIZE))
    targets = tuple(tf.concat(shrink(flow.shape[1:3]), -1) for flow in model.outputs)
    model.fit(tf.data.Dataset.from_tensors((frames, targets)).repeat(steps), shuffle=False)

    flow = model(frames)[-1][0]
    height, width = first.shape[:2]
    scale = [width / flow.shape[1], height / flow.shape[0]]
    return (tf.image.resize(flow, [height, width]) * scale).numpy()
