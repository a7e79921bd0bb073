"""Learns the metric of softmax splatting with `fit` (Niklaus and Liu, 2020).

Where two pixels land together, the one with the larger metric hides the other. A small network
finds that metric from each pixel's photometric error. It is taught by middle frames alone: a
square that moves over a moving background, with known flow.
"""

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import interpolation

SIZE, SIDE, REACH = 48, 20, 4


def scene(rng: np.random.Generator) -> list[np.ndarray]:
    """The first and second frames, the flow in both directions, and the middle frame."""
    textures = tf.image.resize(rng.random((2, 12, 12, 3)), [SIZE, SIZE]).numpy()
    speeds = rng.integers(-REACH, REACH + 1, (2, 2))  # of background and square, as (dx, dy)
    square = np.pad(np.ones((SIDE, SIDE), bool), (SIZE - SIDE) // 2)[..., None]

    def at(time: int) -> tuple[np.ndarray, np.ndarray]:
        back, front, inside = (
            np.roll(picture, time * speeds[layer], axis=(1, 0))
            for picture, layer in ((textures[0], 0), (textures[1], 1), (square, 1))
        )
        return np.where(inside, front, back), np.where(inside, speeds[1], speeds[0]).astype("f")

    (first, forward), (middle, _), (second, backward) = map(at, (-1, 0, 1))
    return [first, second, 2 * forward, -2 * backward, middle]


class Interpolator(keras.Model):
    def __init__(self) -> None:
        super().__init__()
        self.metric = keras.Sequential(
            [
                keras.Input((None, None, 1)),
                keras.layers.Conv2D(8, 3, padding="same", activation="tanh"),
                # It starts with no opinion, which makes the splat a plain average.
                keras.layers.Conv2D(1, 3, padding="same", kernel_initializer="zeros"),
            ]
        )

    def call(self, inputs: list[tf.Tensor]) -> tf.Tensor:
        first, second, forward, backward = inputs
        metrics = [
            self.metric(interpolation.photometric_metric(first, second, forward)),
            self.metric(interpolation.photometric_metric(second, first, backward)),
        ]
        return interpolation.interpolate(first, second, forward, backward, 0.5, metrics=metrics)


def main() -> tuple[float, float]:
    """Returns the mean absolute error on unseen scenes, before and after training."""
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    *inputs, middle = map(np.stack, zip(*(scene(rng) for _ in range(64)), strict=True))
    *unseen, unseen_middle = map(np.stack, zip(*(scene(rng) for _ in range(8)), strict=True))

    model = Interpolator()
    model.compile(keras.optimizers.Adam(0.02), "mean_absolute_error")
    before = model.evaluate(unseen, unseen_middle, verbose=0)
    model.fit(inputs, middle, batch_size=8, epochs=5, verbose=2)
    after = model.evaluate(unseen, unseen_middle, verbose=0)
    print(f"Error of the middle frame: {before:.5f} by averaging, {after:.5f} with the metric")
    return before, after


if __name__ == "__main__":
    main()
