"""What users of each earlier version saved still opens, and what they wrote still runs."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.stored.record import example_inputs, model_of_every_layer, public_interface
from tests.support.harness import assert_all_close
from tf_flowops import layers

VERSIONS = sorted(path.parent for path in Path(__file__).parent.glob("*/interface.json"))
each_version = pytest.mark.parametrize("folder", VERSIONS, ids=[path.name for path in VERSIONS])


def test_the_recorded_model_holds_every_layer():
    assert {type(layer).__name__ for layer in model_of_every_layer().layers} >= set(layers.__all__)


@each_version
def test_a_keras_file_opens(device, folder):
    outputs = keras.saving.load_model(folder / "layers.keras")(example_inputs())
    assert_all_close(outputs, list(np.load(folder / "outputs.npz").values()))


@each_version
def test_a_saved_model_opens(device, folder):
    model = tf.saved_model.load(folder / "saved_model")
    assert_all_close(model.serve(example_inputs()), list(np.load(folder / "outputs.npz").values()))


@each_version
def test_every_call_that_worked_still_does(folder):
    current = public_interface()
    for name, promised in json.loads((folder / "interface.json").read_text()).items():
        assert name in current
        assert all(parameter in current[name] for parameter in promised), name
        positional = [each for each in promised if each[1].startswith("POSITIONAL")]
        assert current[name][: len(positional)] == positional, name
        added = [each for each in current[name] if each not in promised]
        assert all(default != "required" or "VAR" in kind for _, kind, default in added), name
