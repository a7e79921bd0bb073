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


def test_no_other_file_uses_them():
    home = Path(keras_internals.__file__)
    private = set(re.findall(r"\.(_[a-z]\w+)", home.read_text()))
    assert "_flatten_layers" in private
    for source in set(Path(tf_flowops.__file__).parent.rglob("*.py")) - {home}:
        assert not private & set(re.findall(r"\.(_\w+)", source.read_text())), source
        assert "keras.src" not in source.read_text(), source
