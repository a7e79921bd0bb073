import numpy as np
import pytest
import tensorflow as tf

from tf_flowops import backward_warp, data, geometry, io

SIZE, COUNT = (48, 64), 48
# Textures that vary slowly lose little to interpolation, so a wrong flow stands out.
WAVES = 0.5 + 0.4 * np.sin(np.indices((64, 64, 3)).T @ [0.25, 0.15, 1.5]).T[None]


@pytest.fixture(scope="module")
def scenes():
    return data.Scenes(SIZE, textures=WAVES, objects=3, effects=0)


@pytest.fixture(scope="module")
def batch(scenes):
    return scenes.render((0, 0), COUNT)


@pytest.fixture
def without_compiling():
    tf.config.run_functions_eagerly(True)
    yield
    tf.config.run_functions_eagerly(False)


def directions(batch):
    first, second, forward, backward = batch
    return (first, second, forward, backward), (second, first, backward, forward)


def test_each_flow_undoes_the_other_wherever_a_pixel_stays_visible(batch):
    for _, _, flow, reverse in directions(batch):
        missed = np.linalg.norm(geometry.compose(flow, reverse), axis=-1)
        inside = geometry.in_frame(flow).numpy()
        assert max(np.median(m[i]) for m, i in zip(missed, inside, strict=True)) < 0.01
        assert 0.005 < np.mean(missed[inside] > 0.5) < 0.2


def test_warping_by_the_flow_reconstructs_the_frame_better_than_any_nearby_flow(batch):
    for frame, other, flow, reverse in directions(batch):
        visible = geometry.in_frame(flow) & ~geometry.occluded_by_consistency(flow, reverse)
        exact, *shifted = (
            np.abs(backward_warp(other, flow + shift, border="clamp") - frame)[visible].mean()
            for shift in [(0, 0), (0.1, 0), (-0.1, 0), (0, 0.1), (0, -0.1)]
        )
        assert exact < min(shifted) and exact < 0.005
        assert exact < np.abs(other - frame)[visible].mean() / 5


def test_motion_has_a_heavy_tail_and_includes_stereo(scenes):
    flow = np.concatenate([scenes.render(seed, COUNT).forward for seed in range(8)])
    at_full_size = np.linalg.norm(flow, axis=-1) * np.hypot(320, 448) / np.hypot(*SIZE)
    assert np.mean(at_full_size < 2) > 0.05 and np.mean(at_full_size > 40) > 0.05
    assert at_full_size.max() > 100
    horizontal = np.abs(flow[..., 1]).max(axis=(1, 2)) < 1e-3
    assert 0.05 < horizontal.mean() < 0.4


def test_a_dataset_resumes_and_shards_the_batches_of_its_seed(scenes, batch):
    dataset = scenes.dataset(COUNT, seed=7, start=2, shard=(1, 3))
    for number, ((first, _), flow, valid) in zip((7, 10), dataset, strict=False):
        expected = scenes.render((7, number), COUNT)
        np.testing.assert_array_equal(first, expected.first)
        np.testing.assert_array_equal(flow, expected.forward)
        assert np.all(valid) and np.abs(first - batch.first).mean() > 0.05


def test_effects_change_the_frames_but_not_the_flow(without_compiling):
    textures = data.texture_bank(count=8, size=32)
    clean, spoiled = (data.Scenes(24, textures=textures, effects=e).render(1, 16) for e in (0, 1))
    np.testing.assert_array_equal(clean.forward, spoiled.forward)
    assert 0.003 < np.abs(clean.second - spoiled.second).mean() < 0.1
    assert np.min(spoiled.first) >= 0 and np.max(spoiled.first) <= 1
    still = data.Scenes(24, textures=textures, effects=0, motion=0).render(1, 16)
    assert np.abs(still.forward).max() < 1e-4 and np.abs(still.first - still.second).max() < 0.005


def test_a_bank_is_repeatable_and_takes_a_folder_of_photographs(tmp_path):
    with pytest.raises(FileNotFoundError, match="holds no picture"):
        data.texture_bank(tmp_path)
    io.write_image(tmp_path / "red.png", np.full((9, 200, 3), [1.0, 0, 0]))
    own, none, again = (data.texture_bank(p, count=8, size=32) for p in (tmp_path, False, False))
    assert own.shape == none.shape == (8, 32, 32, 3)
    assert np.all(own == (1, 0, 0), axis=(1, 2, 3)).sum() == 3
    assert none.std(axis=(1, 2)).min() > 0.005
    np.testing.assert_array_equal(none, again)


def test_mistakes_are_explained(scenes):
    with pytest.raises(ValueError, match="batch_size must be between 1 and"):
        scenes.render(0, 10**6)
    with pytest.raises(ValueError, match="seed must be one or two integers"):
        scenes.render(0.5)
    with pytest.raises(ValueError, match=r"textures must have shape \[T, S, S, 3\]"):
        data.Scenes(textures=WAVES[0])
