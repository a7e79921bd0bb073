"""Learns to register volumes without labels, as VoxelMorph does (Dalca et al. 2019).

A small U-Net predicts a velocity from a pair of volumes. Integrated, it gives a flow without folds,
along which the moving volume should look like the fixed one. The volumes are generated, so the true
flow is known, and scores what was learned.
"""

import keras
import tensorflow as tf

import tf_flowops
from tf_flowops import geometry, layers, losses, metrics

SIZE = (16, 16, 16)  # depth, height and width: multiples of 4
SMOOTHNESS = 0.05


def smooth_noise(count: int, spacing: int, channels: int) -> tf.Tensor:
    nodes = [side // spacing for side in SIZE]
    return geometry.resize_image(tf.random.normal([count, *nodes, channels]), SIZE)


def pairs(count: int) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """Fixed volumes, moving ones of another contrast, and the flow from the fixed to the moving."""
    tissue = tf.sigmoid(3 * smooth_noise(count, 3, 1))
    flow = geometry.integrate(smooth_noise(count, 8, 3))
    return tf_flowops.backward_warp(tissue, flow, border="clamp"), 0.8 * tissue + 0.1, flow


def velocity_network() -> keras.Model:
    def convolve(features: keras.KerasTensor, strides: int = 1) -> keras.KerasTensor:
        return keras.layers.Conv3D(16, 3, strides, "same", activation="silu")(features)

    volumes = [keras.Input((*SIZE, 1)), keras.Input((*SIZE, 1))]
    standardised = keras.layers.GroupNormalization(-1)(keras.layers.concatenate(volumes))
    half = convolve(convolve(standardised), 2)
    quarter = convolve(convolve(half, 2))
    joined = convolve(keras.layers.concatenate([half, keras.layers.UpSampling3D()(quarter)]))
    velocity = keras.layers.Conv3D(3, 3, padding="same", kernel_initializer="zeros")(joined)
    return keras.Model(volumes, layers.ResizeFlow(scale=2)(velocity))


def train(network: keras.Model, steps: int) -> None:
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(5e-3, steps))

    @tf.function
    def step() -> None:
        fixed, moving, _ = pairs(4)
        with tf.GradientTape() as tape:
            velocity = network([fixed, moving])
            moved = tf_flowops.backward_warp(moving, geometry.integrate(velocity), border="clamp")
            loss = losses.ncc(fixed, moved, window=5) + SMOOTHNESS * losses.smoothness(velocity)
        optimizer.apply(tape.gradient(loss, network.trainable_weights), network.trainable_weights)

    for _ in range(steps):
        step()


def main(steps: int = 1000) -> tuple[float, float]:
    """The end-point error on new pairs, before and after training."""
    keras.utils.set_random_seed(0)
    network = velocity_network()
    fixed, moving, true = pairs(8)

    def error(when: str) -> float:
        flow = geometry.integrate(network([fixed, moving]))
        folds = tf.math.count_nonzero(geometry.jacobian_determinant(flow) <= 0)
        distance = float(metrics.end_point_error(true, flow))
        print(f"{when}: {distance:.3f} voxels from the true flow, with {folds} folded voxels")
        return distance

    before = error("before")
    train(network, steps)
    return before, error("after")


if __name__ == "__main__":
    main()
