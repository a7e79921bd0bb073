"""`training.train` takes any Keras model."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models.helpers import shifted_pairs
from tests.training import own_network, tiny
from tf_flowops import losses, models, training
from tf_flowops.training import _learner
from tf_flowops.training._network import Network

SPECS = ((tf.TensorSpec([1, 16, 16, 3]),) * 2,)


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    return tiny.write_pairs(tmp_path_factory.mktemp("pairs"))


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_subclass_trains_in_mixed_precision_and_is_left_in_float32(precision, listed, tmp_path):
    model, recipe = own_network.Subclassed(), training.Recipe(precision=precision)
    with Network(model, recipe, SPECS, 1).learning():
        graph = tf.function(model).get_concrete_function([tf.zeros([1, 4, 4, 3])] * 2).graph
    convolutions = [op.outputs[0].dtype for op in graph.get_operations() if op.type == "Conv2D"]
    assert convolutions == [precision, "float32"]

    changes = {"precision": precision, "xla": True, "learning_rate": 0.1}
    tiny.run(listed, tmp_path, model=model, changes=changes)
    errors = [float(row["epe"]) for row in tiny.read_curve(tmp_path)]
    assert errors[-1] < errors[0]
    assert model.encoder.dtype_policy.name == "float32"


def test_a_compiled_model_of_one_size_keeps_its_frozen_layers_and_is_validated(listed, tmp_path):
    model = own_network.functional(size=(12, 16))
    model.get_layer("encoder").trainable = False
    model.compile("sgd", "mse")
    before = model.get_weights()
    tiny.run(listed, tmp_path, model=model, validate=True, changes={"size": None, "loss": "mae"})
    assert list(map(np.array_equal, before, model.get_weights())) == [True, True, False, False]
    assert isinstance(model.optimizer, keras.optimizers.SGD)
    saved = keras.saving.load_model(tmp_path / "last.keras")
    assert not saved.compiled
    assert not saved.get_layer("encoder").trainable
    tiny.assert_same_weights(saved, model)
    assert (tmp_path / "best.keras").exists()


def test_frozen_layers_of_a_network_of_ours_do_not_train():
    model = models.RAFT("small")
    model.feature_encoder.trainable = False
    network = Network(model, training.Recipe(), SPECS, 1)
    assert len(network.trainable) == len(model.weights) - 44


def test_a_model_that_xla_cannot_compile_trains_without_it(listed, tmp_path, monkeypatch, capsys):
    class Uncompilable(own_network.Lazy):
        def predictions(self, inputs, training=False):
            one = tf.numpy_function(lambda: np.float32(1), [], tf.float32)
            return [tf.reshape(one, []) * super().predictions(inputs)[0]]

    monkeypatch.setattr(_learner, "_keras_would_compile", lambda: True)
    options = {"model": Uncompilable(), "changes": {"xla": None}, "progress": True}
    assert tiny.run(listed, tmp_path, **options)[1] == 6
    assert "trains without XLA" in capsys.readouterr().err


def test_a_loss_of_ones_own_gets_a_data_sets_fractional_weights(tmp_path):
    class MeanWeight(losses.FlowLoss):
        def call(self, true, predictions, valid):
            return tf.reduce_mean(valid) + 0 * tf.reduce_mean(predictions[-1])

    frames, true, valid = shifted_pairs(20, 24)
    examples = tf.data.Dataset.from_tensor_slices((frames, true, 0.25 * valid))
    recipe = training.Recipe(1, 1, (16, 16), loss=MeanWeight(), xla=False)
    training.train(own_network.Lazy(), examples, tmp_path, recipe, tensorboard=False)
    assert float(tiny.read_curve(tmp_path)[0]["loss"]) == pytest.approx(0.25)
