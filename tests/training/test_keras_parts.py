"""Keras's own hooks, optimizers, callbacks and metrics count in a run, or are refused."""

import keras
import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

from tests.models.helpers import shifted_pairs
from tests.training import own_network, tiny
from tf_flowops import losses, metrics, models, training

EXAMPLE = FRAMES, TRUE, VALID = shifted_pairs(8, 8)
PAIRS = tf.data.Dataset.from_tensor_slices(EXAMPLE)


def run(model, folder, steps=1, validation=None, callbacks=None, **settings):
    settings = {"augmentation": None, "precision": "float32", "xla": False, **settings}
    recipe = training.Recipe(steps, len(TRUE), **settings)
    options = {"validation": validation, "callbacks": callbacks, "tensorboard": False}
    training.train(model, PAIRS, folder, recipe, **options)
    return [{k: float(v) for k, v in row.items() if v} for row in tiny.read_curve(folder)]


class Taxed(keras.Layer):
    def call(self, frames):
        self.add_loss(tf.cast(100 + 0 * tf.reduce_mean(frames), tf.bfloat16))
        return frames


class Costly:
    """Beside the flow's loss: 1000 of its own, 100 for each call of a layer, and 10."""

    def __init__(self, **options):
        super().__init__(**options)
        self.taxed, self.tracker = Taxed(), keras.metrics.Mean(name="tracked")
        self.head = keras.layers.Conv2D(
            2, 1, bias_initializer="ones", bias_regularizer=keras.regularizers.L1(5.0)
        )

    def flows(self, inputs):
        return [self.head(self.taxed(frame)) for frame in inputs]

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        self.tracker.update_state(7.0)
        return super().compute_loss(x, y, y_pred, sample_weight, training) + 1000


class CostlyFlowModel(Costly, models.FlowModel):
    def predictions(self, inputs, training=False):
        return self.flows(inputs)


class CostlyPlainModel(Costly, keras.Model):
    def call(self, inputs):
        return self.flows(inputs)


@pytest.mark.parametrize("kind", [CostlyFlowModel, CostlyPlainModel])
def test_compute_loss_added_losses_and_regularisers_count_in_fit_and_in_a_run(kind, tmp_path):
    model = kind()
    model(list(FRAMES))
    expected = pytest.approx(float(losses.sequence(TRUE, model.flows(FRAMES))) + 1210, abs=1e-3)
    start = model.get_weights()
    (row,) = run(model, tmp_path, optimizer=keras.optimizers.SGD(0.1))
    assert (row["loss"], row["tracked"]) == (expected, 7)

    trained = model.get_weights()
    model.set_weights(start)
    model.compile(keras.optimizers.SGD(0.1), losses.Sequence(), jit_compile=False)
    assert model.train_on_batch(*EXAMPLE, return_dict=True)["loss"] == expected
    np.testing.assert_allclose(model.head.kernel, trained[0], atol=1e-6)


def test_a_compiled_model_brings_its_optimizer_loss_and_metrics(tmp_path):
    model = tiny.Tiny()
    model.compile(keras.optimizers.SGD(0.0), losses.EndPoint(), metrics=[metrics.OutlierRate()])
    start, near = model.head.get_weights(), metrics.InlierRate(1e3, name="=near")
    (row,) = run(model, tmp_path, validation=PAIRS, metrics=[near, "mae"])
    assert all(map(np.array_equal, start, model.head.get_weights()))
    assert row["loss"] == pytest.approx(row["epe"])
    outliers = metrics.outlier_rate(TRUE, model(FRAMES))
    assert row["validation_outliers"] == pytest.approx(float(outliers))
    assert row["'=near"] == row["validation_=near"] == 1
    assert 0 < row["mean_absolute_error"] < row["epe"]


def test_what_compute_metrics_returns_reaches_the_curve(tmp_path):
    class Reporting(own_network.Lazy):
        def compute_metrics(self, x, y, y_pred, sample_weight=None):
            return super().compute_metrics(x, y, y_pred, sample_weight) | {"top": tf.reduce_max(y)}

    assert run(Reporting(), tmp_path)[0]["top"] == np.max(TRUE)


def test_the_average_is_validated_and_saved_while_training_goes_on_from_the_weights(tmp_path):
    model, plain, seen = own_network.Subclassed(), own_network.Subclassed(), []
    for each in (model, plain):
        each(FRAMES)
        each.set_weights(model.get_weights())
    watch = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda batch, logs: seen.append(model.head.bias.numpy())
    )
    options = {"optimizer": keras.optimizers.SGD(0.1), "checkpoint_every": 1}
    rows = run(model, tmp_path, 3, PAIRS, [watch], ema=0.75, **options)
    run(plain, tmp_path / "plain", 3, **options)
    np.testing.assert_allclose(seen[2], plain.head.bias, atol=1e-6)
    np.testing.assert_allclose(model.head.bias, np.dot([9 / 16, 3 / 16, 1 / 4], seen), atol=1e-6)
    error = float(metrics.end_point_error(TRUE, model(FRAMES)))
    assert rows[-1]["validation_epe"] == pytest.approx(error, 1e-5)
    with keras.saving.custom_object_scope({"Subclassed": own_network.Subclassed}):
        tiny.assert_same_weights(models.load(tmp_path / "last.keras"), model)


@pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason="needs a later Keras")
def test_each_weight_may_have_its_own_optimizer(tmp_path):
    parts = keras.optimizers.OptimizerMap(
        keras.optimizers.SGD(0.0), {".*bias": keras.optimizers.Adam()}
    )
    model = own_network.Subclassed()
    model(FRAMES)
    start = model.get_weights()
    run(model, tmp_path, optimizer=keras.optimizers.MultiOptimizer(parts))
    assert list(map(np.array_equal, start, model.get_weights())) == [True, False] * 2


def test_accumulated_steps_follow_the_whole_schedule(tmp_path):
    rows = run(
        own_network.Lazy(),
        tmp_path,
        4,
        accumulate=2,
        warmup=0,
        learning_rate=1.0,
        checkpoint_every=2,
        optimizer="muon",
    )
    assert [row["learning_rate"] for row in rows] == [1, 0.5]


def test_a_callback_adds_to_the_curve_and_stops_the_run_with_a_checkpoint(tmp_path):
    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs):
            self.model.stop_training = batch == 2 and logs["loss"] > 0

        def on_epoch_end(self, epoch, logs):
            logs["epoch"] = epoch

    model, history = tiny.Tiny(), keras.callbacks.History()
    (row,) = run(model, tmp_path, 9, callbacks=[Stop(), history], checkpoint_every=5)
    assert (row["step"], row["epoch"], history.history["epe"]) == (
        3,
        0,
        [pytest.approx(row["epe"])],
    )
    assert safetensors.numpy.load_file(tmp_path / "checkpoint.safetensors")["optimizer/0"] == 3
    rows = run(model, tmp_path, 9, callbacks=[Stop()], checkpoint_every=5)
    assert [(row["step"], row["epoch"]) for row in rows] == [(3, 0), (5, 0), (8, 1)]


class OwnStep(own_network.Lazy):
    def train_step(self, data):
        return super().train_step(data)


@pytest.mark.parametrize(
    ("kind", "callback", "message"),
    [
        (OwnStep, keras.callbacks.History, "OwnStep has its own train_step"),
        (own_network.Lazy, keras.callbacks.ReduceLROnPlateau, "ReduceLROnPlateau cannot set"),
        (own_network.Lazy, keras.callbacks.SwapEMAWeights, "leave out SwapEMAWeights"),
        (own_network.Lazy, lambda: keras.callbacks.EarlyStopping("mine"), "mine should rise"),
        (own_network.Lazy, lambda: print, "must be Keras's Callback objects"),
    ],
)
def test_what_cannot_be_used_is_refused_before_the_first_step(kind, callback, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(kind(), tmp_path / "run", callbacks=[callback()])
    assert not (tmp_path / "run").exists()
