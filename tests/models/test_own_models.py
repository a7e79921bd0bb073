"""A user's own models are saved, copied and fitted as ours are."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models.helpers import shifted_pairs
from tests.training import own_network
from tests.training.tiny import Tiny
from tf_flowops import losses, metrics, models
from tf_flowops.models import _base

EXAMPLE = FRAMES, TRUE, VALID = shifted_pairs(16, 16)


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.keras")
    with keras.saving.custom_object_scope({type(model).__name__: type(model)}):
        return models.load(tmp_path / "model.keras")


@pytest.mark.parametrize("make", [lambda: own_network.Lazy(3), own_network.MadeInBuild])
@pytest.mark.parametrize("first_use", ["call", "fit"])
def test_lazily_built_layers_keep_their_weights_and_stay_frozen(make, first_use, tmp_path):
    model = make()
    if first_use == "fit":
        model.compile(jit_compile=False)
        model.train_on_batch(*EXAMPLE)
    else:
        model(FRAMES)
    model.parts["encoder"].trainable = False
    for copy in (reloaded(model, tmp_path), model.clone()):
        assert (len(copy.weights), len(copy.trainable_weights)) == (4, 2)
        assert not copy.parts["encoder"].trainable
        np.testing.assert_array_equal(copy(FRAMES), model(FRAMES))


def test_a_frozen_encoder_of_ours_stays_frozen(tmp_path):
    model = models.RAFT("small")
    every = len(model.trainable_weights)
    model.feature_encoder.trainable = False
    for copy in (reloaded(model, tmp_path), model.clone()):
        assert len(copy.trainable_weights) == every - 44
        assert not copy.feature_encoder.trainable_weights
    assert len(model.clone(trainable=True).trainable_weights) == every


def test_an_unknown_class_is_named(tmp_path):
    model = type("NeverImported", (own_network.Lazy,), {})()
    model(FRAMES)
    model.save(tmp_path / "model.keras")
    with pytest.raises(ValueError, match=r"needs the class NeverImported.*--import"):
        models.load(tmp_path / "model.keras")


@pytest.mark.parametrize(
    "loss", [losses.Sequence(), losses.MultiScale((1, 2)), losses.Unsupervised(level_weights=[1])]
)
def test_a_plain_model_of_several_flows_is_fitted_with_our_losses(loss):
    model = own_network.functional()
    flows, penalty = model(FRAMES), float(model.losses[0])
    if loss.needs_labels:
        example, expected = EXAMPLE, loss(TRUE, flows)
    else:
        example, expected = EXAMPLE[:1], loss(FRAMES, (flows, model(FRAMES[::-1])))
    model.compile("adam", loss, weighted_metrics=[metrics.EndPointError()], jit_compile=False)
    scores = model.test_on_batch(*EXAMPLE, return_dict=True)
    assert scores["loss"] == pytest.approx(float(expected) + penalty, 1e-4)
    assert scores["epe"] == pytest.approx(float(metrics.end_point_error(TRUE, flows[-1])), 1e-4)
    before = model.get_weights()
    model.compile("adam", loss, jit_compile=False)
    model.fit(tf.data.Dataset.from_tensors(example), shuffle=False, verbose=0)
    assert not np.array_equal(before[0], model.get_weights()[0])


def test_a_batch_without_labels_does_not_count_in_the_validation_loss():
    model = Tiny()
    model.compile(run_eagerly=True)
    labelled, empty = map(tf.data.Dataset.from_tensors, (EXAMPLE, (FRAMES, TRUE, ~VALID)))
    alone = model.evaluate(labelled, verbose=0)
    assert model.evaluate(labelled.concatenate(empty), verbose=0) == alone


@pytest.mark.parametrize("xla", [False, True])
def test_a_compiled_fit_names_tune_xla(xla, monkeypatch):
    told = []
    monkeypatch.setattr(_base, "suggest_tuning", lambda: told.append(True))
    model = Tiny()
    model.compile(jit_compile=xla)
    model.make_train_function()
    assert bool(told) == xla
