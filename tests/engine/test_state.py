"""After any change to what a model reads, `estimate` gives what calling it gives."""

import dataclasses
import types

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.engine.tiny import CLIP, Tiny, eagerly
from tf_flowops import models

GAIN = 1.0
settings = types.ModuleType("settings")
settings.gain = 1.0


@dataclasses.dataclass(slots=True)
class Slots:
    gain: float = 1.0


def global_gain():
    return GAIN * settings.gain


class Reader(keras.Layer):
    shared = 1.0

    def __init__(self):
        super().__init__()
        self.number = self._hidden = enclosed = 1.0
        self.listed, self.named, self.array = [1.0], {"a": [1.0]}, np.ones(2, np.float32)
        self.config, self.slots = types.SimpleNamespace(gain=1.0), Slots()
        self.tensor, self.function = tf.constant(1.0), lambda: enclosed
        self.relu = keras.layers.ReLU(max_value=1.0)

    def call(self, frames):
        own = self.number * self._hidden * sum(self.listed) * self.named["a"][0] * self.shared
        far = self.config.gain * self.slots.gain * self.function() * global_gain()
        return self.relu(frames[..., :2]) * self.array * self.tensor * own * far


CHANGES = {
    "number": lambda layer, patch: setattr(layer, "number", 2.0),
    "private": lambda layer, patch: setattr(layer, "_hidden", 2.0),
    "item": lambda layer, patch: layer.listed.__setitem__(0, 2.0),
    "length": lambda layer, patch: layer.listed.append(1.0),
    "nested": lambda layer, patch: layer.named["a"].__setitem__(0, 2.0),
    "array": lambda layer, patch: layer.array.fill(2),
    "object": lambda layer, patch: setattr(layer.config, "gain", 2.0),
    "slot": lambda layer, patch: setattr(layer.slots, "gain", 2.0),
    "tensor": lambda layer, patch: setattr(layer, "tensor", tf.constant(2.0)),
    "cell": lambda layer, patch: setattr(layer.function.__closure__[0], "cell_contents", 2.0),
    "Keras's layer": lambda layer, patch: setattr(layer.relu, "max_value", 0.5),
    "class": lambda layer, patch: patch.setattr(Reader, "shared", 2.0),
    "global": lambda layer, patch: patch.setitem(globals(), "GAIN", 2.0),
    "module": lambda layer, patch: patch.setattr(settings, "gain", 2.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_a_layer_reads_is_seen(change, monkeypatch):
    frames, layer = [keras.Input(CLIP.shape[1:]) for _ in range(2)], Reader()
    model = keras.Model(frames, layer(frames[0] + frames[1]))
    before = models.estimate(model, *CLIP[:2])
    CHANGES[change](layer, monkeypatch)
    after = models.estimate(model, *CLIP[:2])
    assert not np.allclose(before, after)
    np.testing.assert_allclose(after, eagerly(model, *CLIP[:2]), atol=1e-5)


def test_a_change_inside_an_option_is_seen():
    class Gained(keras.Model):
        def call(self, inputs, gains):
            return inputs[0][..., :2] * gains.gain

    estimator = models.Estimator(Gained(), gains=(gains := Slots()))
    before = estimator(*CLIP[:2])
    gains.gain = 2.0
    np.testing.assert_allclose(estimator(*CLIP[:2]), 2 * before)


def test_calling_fitting_and_saving_a_model_change_nothing(tmp_path):
    model = Tiny()
    models.estimate(model, *CLIP[:2])
    frames = tuple(np.float32(CLIP[:2, None]))
    model.compile("sgd", "mse", run_eagerly=True)
    model.fit(frames, frames[0][..., :2] * 0, verbose=0)
    model.save_weights(tmp_path / "tiny.weights.h5")
    model.export(
        tmp_path / "out", verbose=False, input_signature=[[tf.TensorSpec([1, 4, 4, 3])] * 2]
    )
    calls = model.traces.qsize()
    models.estimate(model, *CLIP[:2])
    assert model.traces.qsize() == calls
