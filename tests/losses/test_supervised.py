import json

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.support.harness import normal
from tf_flowops import losses

RNG = np.random.default_rng(0)
TRUE = RNG.normal(0, 5, (2, 8, 16, 2)).astype(np.float32)
LEVELS = [RNG.normal(size=(2, 8 // s, 16 // s, 2)).astype(np.float32) for s in (4, 2, 1)]
OBJECTS = [
    losses.EndPoint(),
    losses.Sequence(0.5, max_flow=None),
    losses.MultiScale((0.3, 0.2, 0.1), unit=2),
]


def with_gradients(loss, true, predictions, valid=None):
    with tf.GradientTape() as tape:
        predictions = [tf.convert_to_tensor(flow) for flow in predictions]
        tape.watch(predictions)
        value = loss(true, predictions, valid)
    return [value, *tape.gradient(value, predictions, unconnected_gradients="zero")]


def test_sequence_weighs_later_predictions_more_and_divides_by_the_valid_pixels():
    true, valid = np.zeros((1, 1, 4, 2), np.float32), [[[1, 1, 1, 0]]]
    true[0, 0, 2] = 300
    predictions = [np.full_like(true, [4, -8]), np.full_like(true, [1, 3])]
    for given in (predictions, np.stack(predictions)):
        assert losses.Sequence()(true, given, valid).numpy() == pytest.approx(0.8 * 6 + 2)


def test_sequence_enlarges_a_small_prediction():
    assert losses.sequence(np.full((1, 4, 4, 2), 6), [np.full((1, 2, 2, 2), 2.5)]) == 1


def test_multi_scale_sums_each_level_in_twentieths_of_a_full_pixel():
    expected = 0
    for weight, scale, flow in zip((0.3, 0.2, 0.1), (4, 2, 1), LEVELS, strict=True):
        blocks = TRUE.reshape(2, 8 // scale, scale, 16 // scale, scale, 2).mean(axis=(2, 4))
        expected += weight * np.linalg.norm(flow * scale - blocks, axis=-1).sum() / 20 / 2
    assert losses.MultiScale((0.3, 0.2, 0.1))(TRUE, LEVELS).numpy() == pytest.approx(expected, 1e-5)
    with pytest.raises(ValueError, match="3 predictions but 5 weights"):
        losses.MultiScale()(TRUE, LEVELS)


@pytest.mark.parametrize("loss", OBJECTS, ids=lambda loss: loss.name)
class TestEveryLoss:
    def test_sparse_labels_weigh_as_dense_ones_and_unknown_pixels_are_ignored(self, loss):
        true, still = np.full_like(TRUE, [3, 4]), [0 * flow for flow in LEVELS]
        valid = RNG.random(TRUE.shape[:-1]) < 0.2
        value, *gradients = with_gradients(loss, np.where(valid[..., None], true, np.nan), still)
        assert value.numpy() == pytest.approx(loss(true, still).numpy(), 1e-5)
        assert value == loss(true, still, valid * np.uint8(255))
        np.testing.assert_array_equal(np.any(gradients[-1], axis=-1), valid)

    def test_an_exact_or_fully_masked_prediction_has_no_gradient(self, loss):
        exact = with_gradients(loss, 0 * TRUE, [0 * flow for flow in LEVELS])
        masked = with_gradients(loss, TRUE, LEVELS, np.zeros(TRUE.shape[:-1]))
        assert not any(np.any(result) for result in exact + masked)

    def test_a_nan_prediction_shows(self, loss):
        assert np.isnan(loss(TRUE, [flow * np.nan for flow in LEVELS]))

    def test_a_restored_loss_agrees_under_xla_at_unknown_sizes(self, loss):
        config = json.loads(json.dumps(keras.losses.serialize(loss)))
        restored, flow = keras.losses.deserialize(config), tf.TensorSpec([None, None, None, 2])
        compiled = tf.function(
            lambda true, levels: with_gradients(restored, true, levels),
            input_signature=[flow, [flow] * 3],
            jit_compile=True,
            autograph=False,
        )
        expected = with_gradients(loss, TRUE, LEVELS)
        for got, want in zip(compiled(TRUE, LEVELS), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-7)


def test_a_plain_keras_model_fits_sparse_labels():
    model = keras.Sequential([keras.Input((8, 16, 2)), keras.layers.Dense(2)])
    model.compile(keras.optimizers.Adam(0.1), losses.EndPoint())
    valid = RNG.random(TRUE.shape[:-1]) < 0.5
    pairs = tf.data.Dataset.from_tensors((TRUE, TRUE * valid[..., None], valid)).repeat(60)
    before = model.evaluate(pairs.take(1), verbose=0)
    assert before == pytest.approx(losses.end_point(TRUE, model(TRUE), valid).numpy(), 1e-5)
    model.fit(pairs, verbose=0, shuffle=False)
    assert losses.end_point(TRUE, model(TRUE)) < before / 4


def test_the_mixture_weighs_each_prediction_as_it_would_alone():
    true, valid = normal(2, 8, 12, 2), normal(2, 8, 12, seed=1) > 0
    fields = [
        normal(2, side, side * 3 // 2, 4, seed=n) for n, side in enumerate([2, 2, 4, 4, 4, 8])
    ]
    predictions = [
        losses.Prediction(field[..., :2], field[..., 2:] if number > 2 else None)
        for number, field in enumerate(fields)
    ]
    alone = [losses.mixture(true, [each], valid) / 2 for each in predictions]
    expected = np.dot([0.5**5, 0.5**4, 0.5**3, 0.5**2, 0.5, 2], alone)
    assert float(losses.mixture(true, predictions, valid, gamma=0.5)) == pytest.approx(
        expected, 1e-5
    )


@pytest.mark.parametrize("loss", [*OBJECTS, losses.Mixture()], ids=lambda loss: loss.name)
def test_float_weights_weigh_as_repeated_pairs_would(loss):
    def judged(pairs, weights=None):
        flows = [flow[pairs] for flow in LEVELS]
        flows = [losses.Prediction(f, f) for f in flows] if loss.reads_uncertainty else flows
        return loss(TRUE[pairs], flows, weights).numpy()

    weights = np.ones(TRUE.shape[:-1]) * [[[0.2]], [[0.6]]]
    assert judged([0, 1], weights) == pytest.approx(judged([0, 1, 1, 1]), 1e-5)
