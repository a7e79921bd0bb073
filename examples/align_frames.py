"""Aligns a neighbouring frame by flow-guided deformable convolution (Chan et al., 2022).

Video restoration borrows detail from neighbouring frames, so it must first align them. Warping by
an estimated flow leaves that flow's error in the result. Here every tap of a deformable convolution
starts from the flow, and a small network learns to correct it. No true flow teaches it: the loss
only compares the aligned neighbour with the frame.
"""

import keras
import numpy as np
import tensorflow as tf

import tf_flowops
from tf_flowops import layers

SIZE, MARGIN, TAPS = 24, 6, 9
MOST_CORRECTION = 2.0  # in pixels; a bound keeps the offsets from running away early in training


def pairs(rng: np.random.Generator, count: int) -> list[tf.Tensor]:
    """Frames, their neighbours, and a flow that is up to a pixel wrong on each axis."""
    side = SIZE + 2 * MARGIN
    scenes = tf.image.resize(rng.normal(size=(count, 7, 7, 3)), [side, side], "bicubic")
    motion, error = (rng.uniform(-reach, reach, (count, 1, 1, 2)) for reach in (3, 1))
    everywhere = np.ones((1, side, side, 1))
    frames = tf_flowops.backward_warp(scenes, motion * everywhere)
    flow = tf.cast((motion + error) * everywhere, tf.float32)
    return [frames, scenes, flow]


class Aligner(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.corrections = keras.Sequential(
            [
                keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
                keras.layers.AveragePooling2D(5, 1, padding="same"),
                # It starts with no correction, and with a mask of 1.
                keras.layers.Conv2D(3 * TAPS, 1, kernel_initializer="zeros"),
            ]
        )
        centre_tap = np.pad(np.eye(3)[None, None], [(1, 1), (1, 1), (0, 0), (0, 0)])
        self.align = layers.DeformConv2D(
            3, 3, padding="same", kernel_initializer=keras.initializers.Constant(centre_tap)
        )

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        frame, neighbour, flow = inputs
        warped = tf_flowops.backward_warp(neighbour, flow)
        # The cost volume tells which way the warped neighbour is still off.
        costs = tf_flowops.correlation(frame - warped, warped, 1)
        shifts, logits = tf.split(self.corrections(10 * costs), [2 * TAPS, TAPS], -1)
        offsets = tf.tile(flow, [1, 1, 1, TAPS]) + MOST_CORRECTION * tf.tanh(shifts)
        return inner(self.align([neighbour, offsets, 2 * tf.sigmoid(logits)]))


def inner(images: tf.Tensor) -> tf.Tensor:
    """Without the margin, whose content may lie outside the neighbour."""
    return images[:, MARGIN:-MARGIN, MARGIN:-MARGIN]


def main() -> tuple[float, float]:
    """Returns the mean absolute error on unseen pairs, before and after training."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    seen, unseen = pairs(rng, 64), pairs(rng, 16)

    model = Aligner()
    model.compile(keras.optimizers.Adam(0.005), "mean_absolute_error")
    before = model.evaluate(unseen, inner(unseen[0]), verbose=0)
    model.fit(seen, inner(seen[0]), batch_size=4, epochs=6, verbose=2)
    after = model.evaluate(unseen, inner(unseen[0]), verbose=0)
    print(f"Error of the aligned frame: {before:.4f} by the flow alone, {after:.4f} once trained")
    return before, after


if __name__ == "__main__":
    main()
