"""Cascade with any weights. `test_default_model.py` judges the shipped ones."""

import functools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.models.helpers import MAKERS, shifted_pairs
from tf_flowops import geometry, losses, models, pruning


@functools.cache
def untrained():
    keras.utils.set_random_seed(0)
    return models.Cascade(iterations=1)


def still_model():
    """One whose updates change nothing."""
    model = untrained().clone()
    for level in model.coarse_level, model.fine_level:
        level.step_and_mixture.kernel.assign(0 * level.step_and_mixture.kernel)
    return model


def test_a_trace_of_unknown_size_adds_the_levels_that_large_frames_get():
    model, frame = untrained(), tf.TensorSpec([1, None, None, 3])
    traced = tf.function(model).get_concrete_function([frame, frame])
    small, large = (shifted_pairs(side, side)[0] for side in (64, 328))
    assert len(model.predictions(large)) > len(model.predictions(small))
    np.testing.assert_allclose(traced(list(map(tf.constant, large))), model(large), atol=2e-3)


@pytest.mark.parametrize(("iterations", "updates"), [(1, 5), (12, 14), (24, 22), (1000, 22)])
def test_iterations_scale_the_updates_up_to_a_limit(iterations, updates):
    every = untrained().predictions(shifted_pairs(16, 24)[0], iterations=iterations)
    assert len(every) == updates + 5  # and one enlargement for each of the five levels


@pytest.mark.parametrize("size", [(64, 128), (50, 70)])
def test_a_first_guess_reaches_every_prediction_and_the_borders(size):
    guess = np.tile(np.float32([5, -2]), [1, size[0] // 2, size[1] // 2, 1])
    for flow in still_model().predictions(shifted_pairs(*size)[0], initial_flow=guess):
        np.testing.assert_allclose(geometry.resize_flow(flow, size) - [10, -4], 0, atol=1e-3)


def test_uncertainty_comes_with_the_same_flow():
    model, frames = untrained(), list(shifted_pairs(21, 30, count=2)[0])
    flow, uncertainty = model(frames, uncertainty=True)
    np.testing.assert_array_equal(flow, model(frames))
    assert uncertainty.shape == (2, 21, 30)
    assert np.all(uncertainty > 0)
    final = model.predictions(frames, uncertainty=True)[-1]
    np.testing.assert_array_equal(final.uncertainty, uncertainty)

    inputs = [keras.Input((None, None, 3)) for _ in range(2)]
    outer = keras.Model(inputs, model(inputs, uncertainty=True))
    np.testing.assert_allclose(outer(frames)[1], uncertainty, rtol=1e-4)


def test_frames_encoded_apart_match_as_a_pair_does():
    model, frames = untrained(), shifted_pairs(21, 30)[0]
    matched = model.match(*map(model.encode, frames), (21, 30))
    np.testing.assert_allclose(matched, model(frames), atol=1e-4)


def test_a_pair_does_not_depend_on_the_rest_of_its_batch():
    frames = shifted_pairs(24, 32, count=3)[0]
    for training in False, True:
        alone = untrained()([frame[1:2] for frame in frames], training=training)
        np.testing.assert_allclose(untrained()(frames, training=training)[1:2], alone, atol=1e-4)


@functools.cache
def polished():
    keras.utils.set_random_seed(0)
    return MAKERS["quick"]()


@pytest.mark.parametrize("make", [untrained, polished])
def test_the_mixture_loss_reaches_every_weight(make):
    model = make()
    frames, true, valid = shifted_pairs(40, 56)
    with tf.GradientTape() as tape:
        loss = losses.mixture(true, model.predictions(frames, True, uncertainty=True), valid)
    for gradient in tape.gradient(loss, model.trainable_weights):
        assert np.isfinite(gradient).all()
        assert np.any(gradient)


def test_the_mixture_is_likeliest_where_its_uncertainty_is_the_mean_error():
    true = np.random.default_rng(0).laplace(0, 3, (1, 100, 100, 2)).astype("f")
    candidates = [
        losses.Prediction(tf.zeros_like(true), np.full_like(true, [-20, width]))
        for width in np.linspace(-1, 1, 41, dtype="f")
    ]
    best = min(candidates, key=lambda each: float(losses.mixture(true, [each])))
    error = np.linalg.norm(true, axis=-1).mean()
    assert np.mean(best.uncertainty) == pytest.approx(error, rel=0.06)


def test_a_third_number_lets_the_uncertainty_follow_a_small_error():
    true = np.random.default_rng(0).laplace(0, 0.03, (1, 100, 100, 2)).astype("f")
    candidates = [
        losses.Prediction(tf.zeros_like(true), np.full((1, 100, 100, 3), [20, 0, sharpness], "f"))
        for sharpness in np.linspace(-1, 2, 41)
    ]
    best = min(candidates, key=lambda each: float(losses.mixture(true, [each])))
    assert np.mean(best.uncertainty) == pytest.approx(
        np.linalg.norm(true, axis=-1).mean(), rel=0.06
    )


def test_with_the_polish_equal_frames_give_zero_and_others_do_not():
    first, second = shifted_pairs(21, 30)[0]
    red_on_green = [
        x[..., :1] * np.float32([1, -1, 0]) + np.float32([0, 1, 0]) for x in (first, second)
    ]
    pairs = (first, first), (first, second), red_on_green
    flow = polished()([np.concatenate(frames) for frames in zip(*pairs, strict=True)]).numpy()
    assert not np.any(flow[0])
    assert np.all(np.abs(flow[1:]).mean((1, 2, 3)) > 0.01)


def test_a_redesigned_network_starts_from_what_it_knew():
    design = {"shared": False, "blocks": (2, 3, 1)}
    model, frames = untrained(), list(shifted_pairs(24, 32)[0])
    larger = model.redesigned(design)
    assert larger.count_params() > 1.3 * model.count_params()
    assert np.abs(larger(frames) - model(frames)).mean() < 0.05 * np.abs(model(frames)).mean()


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"channels": (8, 8)}, "channels must be 3 sizes"),
        ({"radii": (0, 3, 3)}, "radii must be between"),
        ({"channels": (8, 16, 32)}, "a shared unit needs the same sizes"),
        ({"least_contrast": 0}, "least_contrast must be above 0"),
    ],
)
def test_a_design_that_cannot_work_is_refused(design, message):
    with pytest.raises(ValueError, match=message):
        models.Cascade(design=design)


def test_it_can_be_pruned():
    model, frames = untrained(), shifted_pairs(24, 32)[0]
    np.testing.assert_allclose(pruning.sparsify(model, 0.0)(frames), model(frames), atol=1e-3)
    sparse, dense = (pruning.sparsify(model, 0.8, algorithm=x) for x in ("sparse", "dense"))
    np.testing.assert_allclose(sparse(frames), dense(frames), atol=1e-3)
    assert not np.allclose(sparse(frames), model(frames), atol=1e-3)
