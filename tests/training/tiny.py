"""A model that traces in a moment, and pairs on disk for it."""

import csv

import keras
import numpy as np
import tensorflow as tf

from tests.models.helpers import shifted_pairs
from tf_flowops import correlation, data, io, models, training


@keras.saving.register_keras_serializable(package="tests")
class Tiny(models.FlowModel):
    def __init__(self, **options):
        super().__init__(**options)
        self.encoder = keras.layers.Conv2D(
            4, 3, padding="same", use_bias=False, dtype=self.dtype_policy
        )
        self.norm = keras.layers.BatchNormalization()
        self.head = keras.layers.Conv2D(2, 3, padding="same", dtype="float32")
        self.build([(None, None, None, 3)] * 2)

    def predictions(self, inputs, training=False):
        features = self.norm(self.encoder(2 * tf.concat(inputs, 0) - 1), training=training)
        return [self.head(correlation(*tf.split(features, 2), 1))]


class Flat(data.Generator):
    """Noise that claims to have moved by (shift, shift). It compiles in a moment."""

    def __init__(self, shift, size=(16, 16)):
        super().__init__(size)
        self.shift = tf.constant(shift, tf.float32)

    def render(self, seed, batch_size=1):
        seed = tf.broadcast_to(tf.cast(seed, tf.int32), [2])
        frame = tf.random.stateless_uniform([batch_size, *self.size, 3], seed, alg="philox")
        flow = self.shift + 0 * frame[..., :2]
        return data.Rendered(frame, frame, flow, -flow)


def write_pairs(folder, count=5):
    """Pairs with unequal numbers of labels, and the file that lists them."""
    lines = []
    for number in range(count):
        (first, second), flow, valid = shifted_pairs(20, 24, seed=number)
        valid[:, : 3 * (number % 5)] = False
        names = [f"{number}_a.png", f"{number}_b.png", f"{number}.flo"]
        io.write_image(folder / names[0], first[0])
        io.write_image(folder / names[1], second[0])
        io.write_flow(folder / names[2], flow[0], valid[0])
        lines.append(" ".join(names))
    (folder / "pairs.txt").write_text("\n".join(lines))
    return folder / "pairs.txt"


def run(
    listed,
    folder,
    *,
    source=None,
    model=None,
    model_seed=0,
    validate=False,
    changes=None,
    **options,
):
    """Trains `model` or a new one for 6 steps, and returns it with the step that it reached."""
    keras.utils.set_random_seed(model_seed)
    model, pairs = model or Tiny(), data.layouts.file_list(listed)
    settings = {"steps": 6, "batch_size": 4, "size": (16, 16), "checkpoint_every": 2}
    settings |= {"learning_rate": 0.02, "clip_norm": 0.1, "precision": "float32", "xla": False}
    recipe = training.Recipe(**settings | (changes or {}))
    options = {"tensorboard": False, "progress": False, **options}
    validation = pairs[:2] if validate else None
    return model, training.train(
        model, pairs if source is None else source, folder, recipe, validation=validation, **options
    )


def read_curve(folder):
    with (folder / "curve.csv").open() as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != ".lock"}


def assert_same_weights(first, second):
    for ours, theirs in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4)
