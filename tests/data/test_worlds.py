"""Ray-cast scenes and eddies, against their own frames and against closed forms."""

import cv2
import numpy as np
import pytest
import tensorflow as tf

from tests.data.test_generated import WAVES
from tf_flowops import backward_warp, data, geometry
from tf_flowops._native import raw_ops

SIZE, COUNT = (48, 64), 40
GRID = np.dstack(np.meshgrid(np.arange(SIZE[1]), np.arange(SIZE[0]))).astype("f")


@pytest.fixture(scope="module")
def worlds():
    return data.Worlds(SIZE, textures=WAVES, effects=0)


def render(worlds, times, seed=0):
    return tf.nest.map_structure(np.asarray, worlds.render(seed, COUNT, times))


@pytest.fixture(scope="module")
def clips(worlds):
    return render(worlds, (0, 1, -0.4))


def assert_reconstructs_best(frame, other, flow, where):
    exact, *shifted = (
        np.abs(backward_warp(other, flow + s, border="clamp", interpolation="bicubic") - frame)[
            where
        ].mean()
        for s in [(0, 0), (0.05, 0), (-0.05, 0), (0, 0.05), (0, -0.05)]
    )
    assert exact < min(shifted)
    assert exact < np.abs(other - frame)[where].mean() / 3


@pytest.mark.parametrize("other", [1, 2])
def test_the_flow_reconstructs_the_first_frame_better_than_any_nearby_flow(clips, other):
    frames, flow, visible, _ = clips
    assert_reconstructs_best(
        frames[:, 0], frames[:, other], flow[:, other - 1], visible[:, other - 1]
    )


def test_a_frame_depends_on_its_seed_and_time_alone(worlds, clips):
    reordered = render(worlds, (-0.4, 1, 0))
    np.testing.assert_allclose(reordered.frames[:, ::-1], clips.frames, atol=1.1 / 255)
    assert np.abs(render(worlds, (0, 1, -0.4), seed=1).frames - clips.frames).mean() > 0.05


def test_visible_points_come_back_by_the_reverse_flow_and_hidden_ones_do_not(worlds, clips):
    flow, reverse = clips.flow[:, 0], render(worlds, (1, 0, 0)).flow[:, 0]
    missed = np.linalg.norm(geometry.compose(flow, reverse), axis=-1)
    inside, visible = geometry.in_frame(flow).numpy(), clips.visible[:, 0]
    assert np.median(missed[inside & visible]) < 0.002
    assert np.median(missed[inside & ~visible]) > 0.5
    assert 0.01 < 1 - visible[inside].mean() < 0.2
    assert not visible[np.any(np.abs(GRID + flow - GRID.mean((0, 1))) > [32, 24], -1)].any()


def test_at_the_same_time_nothing_moves_or_hides(worlds):
    still = render(worlds, (0.3, 0.3, 0.3))
    assert np.abs(still.flow).max() < 0.01 and still.valid.all()
    assert still.visible.mean() > 0.999


def test_stereo_flow_is_along_the_rows_and_in_proportion_to_the_step(clips):
    stereo = (np.abs(clips.flow[..., 1]).max((1, 2, 3)) < 0.01) & (
        clips.flow.std((1, 2, 3, 4)) > 0.1
    )
    assert 0.1 < stereo.mean() < 0.5
    np.testing.assert_allclose(clips.flow[stereo, 1], -0.4 * clips.flow[stereo, 0], atol=0.01)


def test_most_of_a_scene_obeys_one_epipolar_geometry(clips):
    def median_distance(flow):
        first = np.float64(GRID[::3, ::3].reshape(-1, 2))
        second = first + flow[::3, ::3].reshape(-1, 2)
        matrix, _ = cv2.findFundamentalMat(first, second, cv2.FM_LMEDS)
        lines = cv2.computeCorrespondEpilines(first, 1, matrix)[:, 0]
        return np.median(np.abs(np.sum(lines[:, :2] * second, 1) + lines[:, 2]))

    oblique = [flow for flow in clips.flow[:, 0] if np.median(np.abs(flow[..., 1])) > 0.3]
    assert len(oblique) > 5
    assert np.median(list(map(median_distance, oblique))) < 0.001


def test_effects_change_the_frames_but_not_the_truth(clips):
    spoiled = render(data.Worlds(SIZE, textures=WAVES), (0, 1, -0.4))
    np.testing.assert_array_equal(spoiled.flow, clips.flow)
    np.testing.assert_array_equal(spoiled.visible, clips.visible)
    assert 0.003 < np.abs(spoiled.frames - clips.frames).mean() < 0.15
    assert spoiled.frames.min() >= 0 and spoiled.frames.max() <= 1


def test_every_compiler_and_device_draws_the_same_scenes(device, worlds):
    """Each would draw its own if an expression's random numbers came in another order."""
    frames, flow, _ = raw_ops.flow_ops_render_worlds(
        worlds._atlas, np.arange(24), [0, 1.0], size=(16, 16), motion=1, effects=1
    )
    summary = np.mean(frames), np.std(frames), np.mean(np.tanh(flow)), np.std(np.tanh(flow))
    np.testing.assert_allclose(summary, [0.46868, 0.22283, 0.06294, 0.49957], atol=3e-4)


def test_mistakes_are_explained(worlds):
    for times in (), (0, np.nan), [[0, 1]], (0, 1e6):
        with pytest.raises(ValueError, match="times must be"):
            worlds.render(0, 1, times)
    with pytest.raises(ValueError, match="batch_size must be between 1 and"):
        worlds.render(0, 10**6)
    with pytest.raises(ValueError, match="motion and effects must be from 0 to 2"):
        data.Worlds(motion=3)


def test_eddies_have_exact_flow_of_many_sizes():
    first, second, flow = data.Eddies(SIZE, textures=WAVES, effects=0).render(0, 16)
    assert_reconstructs_best(first, second, flow, geometry.in_frame(flow).numpy())
    lengths = np.linalg.norm(flow, axis=-1).mean((1, 2))
    assert lengths.min() < 0.5 and lengths.max() > 3
