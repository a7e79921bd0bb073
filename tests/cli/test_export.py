from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.cli.test_commands import command
from tests.models.helpers import shifted_pairs
from tests.training import tiny
from tf_flowops import convex_upsample, models
from tf_flowops.models import _convert
from tf_flowops.models.cascade._level import Level

pytestmark = pytest.mark.filterwarnings("ignore:(?s).*tf.lite.Interpreter is deprecated")
FRAMES = dict(zip(("first", "second"), shifted_pairs(20, 24)[0], strict=True))


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.Tiny().save("tiny.keras")


def run_export(path):
    if path.endswith(".onnx"):
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(names, FRAMES), strict=True))
    if path.endswith(".tflite"):
        return tf.lite.Interpreter(path).get_signature_runner()(**FRAMES)
    loaded = tf.saved_model.load(path)
    return loaded.serve(list(FRAMES.values()))


@pytest.mark.parametrize("line", ["saved", "a.tflite --size 20 24"])
def test_an_export_gives_the_models_flow(line):
    path = line.split()[0]
    for _ in range(2):  # the second replaces the first
        tiny.Tiny().save("tiny.keras")
        assert command("export", "-m", "tiny.keras", "-o", *line.split()) == 0
    expected = models.load("tiny.keras")(list(FRAMES.values()))
    np.testing.assert_allclose(run_export(path)["flow"], expected, atol=1e-4)
    assert sorted(map(str, Path().iterdir())) == [path, "tiny.keras"]


def test_smaller_weights_make_a_smaller_file_with_nearly_the_same_flow():
    frames = [keras.Input((None, None, 3)) for _ in FRAMES]
    wide = keras.layers.Conv2D(512, 3, padding="same")(frames[0] - frames[1])
    model = keras.Model(frames, keras.layers.Conv2D(2, 3, padding="same")(wide))
    model.save("wide.keras")
    sizes = []
    for weights, error in {"float32": 1e-5, "float16": 1e-3, "int8": 0.05}.items():
        options = "-m", "wide.keras", "--size", 20, 24, "--weights", weights
        assert command("export", "-o", "a.tflite", *options) == 0
        expected = model(list(FRAMES.values()))
        np.testing.assert_allclose(run_export("a.tflite")["flow"], expected, atol=error)
        sizes.append(Path("a.tflite").stat().st_size)
    assert sizes[0] > 1.5 * sizes[1] > 2 * sizes[2]


class OneLevel(keras.Model):
    """All of Cascade's ops, on a map so small that the lookup's last level is empty."""

    def __init__(self):
        super().__init__()
        self.level = Level(8, 8, pyramid_levels=3, radius=1, factor=8, dtype="float32")

    def call(self, inputs, uncertainty=False):
        features = tf.reshape(tf.concat(inputs, 0), [2, 2, 3, -1])[..., :8]
        refined = self.level.refine(features, features[:1], features[:1, ..., :2], [1.0])
        flow = convex_upsample(refined.updates[-1].flow, refined.mask, 8)
        return flow, refined.updates[-1].uncertainty


def test_onnx_gives_the_flow_and_the_uncertainty(monkeypatch):
    pytest.importorskip("tf2onnx")
    model = OneLevel()
    monkeypatch.setattr(models, "load", lambda name: model)
    assert command("export", "-o", "a.onnx", "--size", 20, 24, "--uncertainty") == 0
    expected = model(list(FRAMES.values()))
    found = run_export("a.onnx")
    for name, array in zip(("flow", "uncertainty"), expected, strict=True):
        np.testing.assert_allclose(found[name], array, atol=1e-3)


def test_an_export_that_differs_is_not_written(monkeypatch):
    export = _convert.export_portable
    other = _convert._Named(tiny.Tiny(), False)
    monkeypatch.setattr(_convert, "export_portable", lambda _, *rest: export(other, *rest))
    assert "would differ from the model" in command("export", "-m", "tiny.keras", "-o", "saved")
    assert list(Path().iterdir()) == [Path("tiny.keras")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a.onnx", "give --size"),
        ("a.tflite --size 0 8", "outside the limits"),
        ("a.onnx --weights int8", "for a .tflite file"),
        ("a.pb", "must be a folder, or end in"),
        ("tiny.keras", "must be a folder"),
        (".", "holds tiny.keras"),
        ("saved --uncertainty", "gives no uncertainty"),
    ],
)
def test_a_mistake_is_refused(line, message):
    assert message in command("export", "-m", "tiny.keras", "-o", *line.split())
    assert list(Path().iterdir()) == [Path("tiny.keras")]
