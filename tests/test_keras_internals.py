"""Each of Keras's private parts that we use still does what we use it for."""

import re
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tf_flowops
from tf_flowops import losses, metrics
from tf_flowops._core import keras_internals


def test_parts_are_found_at_any_depth_and_can_be_exchanged():
    owner, old, new = keras.Layer(), keras.layers.Dense(1), keras.layers.Dense(2)
    owner.inner = keras.Layer()
    owner.inner.parts = {"old": old}
    assert keras_internals.all_layers(owner) == [owner, owner.inner, old]
    keras_internals.exchange_part(owner.inner, old, new)
    assert keras_internals.all_layers(owner) == [owner, owner.inner, new]


def test_adams_momentum_is_found():
    variables, adam = [keras.Variable(0.0), keras.Variable(0.0)], keras.optimizers.Adam(beta_1=0.5)
    adam.apply([tf.constant(2.0), tf.constant(6.0)], variables)
    assert [keras_internals.momentum_of(adam, each).numpy() for each in variables] == [1, 3]


def test_callbacks_know_which_way_our_metrics_improve():
    model = keras.Sequential([keras.Input((1, 1, 2)), keras.layers.Dense(2)])
    scores = {"epe": metrics.EndPointError(), "within_1px": metrics.InlierRate()}
    model.compile(loss="mse", metrics=list(scores.values()), run_eagerly=True)
    stops = [keras.callbacks.EarlyStopping(name) for name in scores]
    model.fit(*np.zeros((2, 1, 1, 1, 2)), callbacks=stops, verbose=0)
    assert [stop.monitor_op(1, 2) for stop in stops] == [True, False]


def test_all_metrics_of_several_flows_judge_the_last_and_keep_their_names():
    given = keras.Input((1, 1, 2))
    model = keras.Model(given, [given + 4, 2 * given])
    scores = [metrics.EndPointError(), metrics.InlierRate()]
    model.compile(loss=losses.Sequence(), metrics=scores, run_eagerly=True)
    logs = model.evaluate(*np.zeros((2, 1, 1, 1, 2)), return_dict=True, verbose=0)
    assert (logs["epe"], logs["within_1px"]) == (0, 1)


def test_a_loss_adapts_the_model_that_takes_it_and_changes_no_class():
    given = keras.Input((1, 1, 2))
    model, other = (keras.Model(given, [given + 1, given]) for _ in range(2))
    model.compile(loss=losses.Sequence(0.5), run_eagerly=True)
    assert model.evaluate(*np.zeros((2, 1, 1, 1, 2)), verbose=0) == 0.5
    assert "compute_loss" not in vars(other)
    members = (member for base in keras.Model.__mro__ for member in vars(base).values())
    files = {
        getattr(member, "__code__", None) and member.__code__.co_filename for member in members
    }
    assert not any(str(Path(tf_flowops.__file__).parent) in name for name in files if name)

    model.compile(loss="mae", run_eagerly=True)
    zeros = np.zeros((1, 1, 1, 2))
    assert model.evaluate(zeros, [zeros, zeros + 2], verbose=0, return_dict=True)["loss"] == 3


def test_a_fresh_optimizer_keeps_its_schedule_and_spares_the_same_weights():
    old, new = ([keras.Variable(1.0, name=name) for name in "abc"] for _ in range(2))
    given = keras.optimizers.SGD(lambda: 0.5, weight_decay=1.0)
    given.exclude_from_weight_decay(old[:1], ["b"])
    copy = keras_internals.fresh_optimizer(given, list(zip(old, new, strict=True)))
    copy.apply([tf.constant(0.0)] * 3, new)
    assert [float(each.numpy()) for each in new] == [1, 1, 0.5]
    assert keras_internals.rate_variable(copy) is None
    assert keras_internals.rate_variable(keras.optimizers.SGD(0.25)).numpy() == 0.25


def test_no_other_file_uses_them():
    home = Path(keras_internals.__file__)
    private = set(re.findall(r"\.(_[a-z]\w+)", home.read_text()))
    assert "_flatten_layers" in private
    for source in set(Path(tf_flowops.__file__).parent.rglob("*.py")) - {home}:
        assert not private & set(re.findall(r"\.(_\w+)", source.read_text())), source
        assert "keras.src" not in source.read_text(), source
