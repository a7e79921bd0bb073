import dataclasses
import itertools

import numpy as np
import pytest

from tests.training import tiny
from tf_flowops import backward_warp, data, io, models, training


def clip(name, frames):
    """Both directions, the backward ones last."""
    steps = list(itertools.pairwise(f"{name}/{number}.png" for number in range(frames)))
    return [data.Pair(a, b, f"{a}_{b}.flo") for a, b in [*steps, *(step[::-1] for step in steps)]]


def frames_of(pairs):
    return {frame for pair in pairs for frame in (pair.first, pair.second)}


def test_whole_clips_are_held_out():
    rest, held = training.hold_out([pair for name in "abcde" for pair in clip(name, 11)], 3)
    assert (len(rest), len(held)) == (80, 3)
    assert {frame[0] for frame in frames_of(held)} == {"e"}


def test_a_single_clip_shares_no_frame_with_its_held_out_end():
    rest, held = training.hold_out(clip("a", 51))
    assert (len(rest), len(held)) == (88, 5)
    assert not frames_of(rest) & frames_of(held)


@pytest.mark.parametrize(("frames", "most"), [(10, 64), (51, 0)])
def test_nothing_is_held_out_of_few_pairs_or_on_request(frames, most):
    assert training.hold_out(clip("a", frames), most) == (clip("a", frames), [])


def test_a_pair_without_labels_does_not_count_as_perfect(tmp_path):
    pairs = data.layouts.file_list(tiny.write_pairs(tmp_path, count=2))
    io.write_flow(pairs[1].flow, np.zeros((20, 24, 2)), np.zeros((20, 24), bool))
    model, recipe = tiny.Tiny(), training.Recipe(1, 1, (16, 16), precision="float32", xla=False)
    training.train(model, pairs, tmp_path / "run", recipe, validation=pairs, tensorboard=False)
    frames, true, _ = pairs[0].read()
    error = np.linalg.norm(models.estimate(model, *frames) - true, axis=-1).mean()
    (row,) = tiny.read_curve(tmp_path / "run")
    assert float(row["validation_epe"]) == pytest.approx(error, 1e-4)


@pytest.fixture
def flat_scenes(monkeypatch):
    monkeypatch.setattr(data, "default_textures", lambda: None)
    monkeypatch.setattr(data, "default_generators", lambda size, *_, **__: [tiny.Flat(9, size)] * 2)


def test_fine_tuning_without_labels_is_scored_from_its_start(tmp_path, flat_scenes, capsys):
    labelled = data.layouts.file_list(tiny.write_pairs(tmp_path))
    pairs, held = training.hold_out([data.Pair(pair.first, pair.second) for pair in labelled])
    recipe = training.Recipe(2, 1, (16, 16), precision="float32", xla=False, unsupervised=True)
    recipe = dataclasses.replace(recipe, fine_tune=True)
    model = tiny.Tiny()
    start = model.clone()
    assert recipe.for_model(model).learning_rate == pytest.approx(2e-5)

    # The generated flow of (9, 9) outweighs the footage's, and a huge rate ruins the model.
    recipe = dataclasses.replace(recipe, learning_rate=3.0, generated_weight=1e3)
    training.train(model, pairs, tmp_path / "run", recipe, validation=held, tensorboard=False)
    assert (model.head.bias.numpy() > 1).all()
    before, after = tiny.read_curve(tmp_path / "run")
    ((first, second),) = held[0].read()
    flow = models.estimate(start, first, second)
    error = 255 * np.abs(first - backward_warp(second[None], flow[None], border="clamp")).mean()
    assert float(before["validation_warping_error"]) == pytest.approx(error, 1e-4)
    assert float(after["validation_warping_error"]) > error
    assert "Training has not helped" in capsys.readouterr().err
    tiny.assert_same_weights(models.load(tmp_path / "run" / "best.keras"), start)
