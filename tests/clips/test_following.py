"""Tracks and the camera's path, with the shipped model."""

import itertools

import cv2
import numpy as np
import pytest
import tensorflow as tf

from benchmarks.clips import following, scenes
from tf_flowops import models

SIZE = 128, 192
PICTURE = scenes.texture((192, 256))


@pytest.fixture(scope="module")
def clip():
    return scenes.filmed(PICTURE, SIZE, 8)


def test_a_lock_finds_the_camera_behind_a_passing_bar(shipped, clip):
    assert following.lock_error(shipped, clip, "similarity") < 0.05


def test_a_lock_is_exact_although_the_flow_is_not_and_the_light_fades():
    first, second = panned([0, 4])
    frames = [first, 0.6 * second + 0.1]
    estimator = models.Estimator(
        lambda pair: tf.zeros_like(pair[0][..., :2]) + np.float32([4.3, -0.2])
    )
    (pose,) = estimator.follow_camera(frames, lock=True)
    assert scenes.distance(pose.matrix, scenes.camera(np.array([[4, 0]]), SIZE)[0], SIZE) < 0.03


def test_a_lock_ignores_an_empty_sky(shipped):
    clip = scenes.filmed(scenes.under_a_sky(PICTURE, 0.6), SIZE, 5)
    assert following.lock_error(shipped, clip, "similarity") < 0.2


def test_tracks_come_back_from_behind_a_bar(shipped, clip):
    error, right = following.track_scores(shipped, clip)
    assert error < 0.3 and right > 0.93


def test_tracks_go_on_where_the_first_frame_no_longer_matches():
    def model(pair):  # follows a change of one level, as a move of 3 px, and no larger one
        change = tf.round(255 * (pair[1] - pair[0])[..., :2])
        return tf.where(abs(change) == 1, change * [3, 0], 9.0)

    frames = [np.full((4, 12), level, np.uint8) for level in range(4)]
    *_, last = models.Estimator(model).track(frames)
    np.testing.assert_array_equal(last.visible, np.tile(np.arange(12) < 3, (4, 1)))
    np.testing.assert_allclose(last.flow[last.visible], [(9, 0)] * 12)
    np.testing.assert_allclose(last.uncertainty[last.visible], 0.9)


def panned(places, picture=PICTURE):
    return [picture[:128, 60 - place :][:, :192] for place in places]


@pytest.mark.parametrize("lock", [False, True])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_black_frame_keeps_the_motion_before_it_and_is_bridged(shipped, lock, noise):
    frames = panned([0, 3, 7, 12, 14])
    frames[2] = noise * np.random.default_rng(0).random(frames[2].shape)
    poses = list(shipped.follow_camera(frames, motion="translation", lock=lock))
    assert [(pose.fitted, pose.cut) for pose in poses] == [(n != 2, False) for n in range(1, 5)]
    assert [pose.matrix[0, 2] for pose in poses] == pytest.approx([3, 3, 12, 14], abs=0.15)


def test_the_path_starts_afresh_at_a_cut(shipped):
    frames = panned([0, 3]) + panned([0, 5], scenes.texture((192, 256), 1))
    poses = list(shipped.follow_camera(frames, motion="translation"))
    assert [(pose.fitted, pose.cut) for pose in poses] == [(True, n == 2) for n in range(1, 4)]
    assert [pose.matrix[0, 2] for pose in poses] == pytest.approx([3, 0, 5], abs=0.15)


def test_black_bars_do_not_hide_a_cut(shipped):
    frames = np.array(panned([0]) + panned([0, 5], scenes.texture((192, 256), 1)))
    frames[:, :24] = frames[:, -24:] = 0
    assert [pose.cut for pose in shipped.follow_camera(frames, motion="translation")] == [1, 0]


def test_a_few_beads_in_noise_are_enough(shipped):
    rng, beads = np.random.default_rng(0), np.zeros((192, 256), "f")
    beads[rng.integers(10, 118, 6), rng.integers(70, 240, 6)] = 2500
    frames = panned([0, 4], cv2.GaussianBlur(beads, (0, 0), 2))
    noisy = np.uint16(rng.poisson(np.add(frames, 5)))
    (pose,) = shipped.follow_camera(noisy, motion="translation", lock=True)
    assert pose.fitted and pose.matrix[:2, 2] == pytest.approx([4, 0], abs=0.15)


@pytest.mark.parametrize("task", ["track", "follow_camera", "interpolate"])
def test_a_task_reads_only_a_few_frames_ahead(task):
    drawn, (frame,) = itertools.count(), panned([0])
    frames = ((frame, [0.5]) if task == "interpolate" else frame for _ in drawn)
    results = getattr(models.Estimator(lambda pair: 0 * pair[0][..., :2]), task)(frames)
    assert len(list(itertools.islice(results, 30))) == 30
    results.close()
    assert next(drawn) < 50


def test_an_unknown_motion_is_refused_at_once(shipped):
    with pytest.raises(ValueError, match="motion"):
        shipped.follow_camera([], motion="dense")
