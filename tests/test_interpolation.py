import cv2
import numpy as np
import pytest
import tensorflow as tf

from tests.support.external import external
from tf_flowops import data, io
from tf_flowops.interpolation import interpolate, is_scene_cut

RNG = np.random.default_rng(0)
GROUND, SQUARE = 0.3 * RNG.random((1, 6, 24, 3)), 0.7 + 0.3 * RNG.random((1, 6, 6, 3))


def frame_and_flow(left, shift=0):
    """A bright square at column `left` of a dark, still ground."""
    frame, flow = GROUND.astype(np.float32), np.zeros((1, 6, 24, 2), np.float32)
    frame[:, :, left : left + 6], flow[:, :, left : left + 6, 0] = SQUARE, shift
    return frame, flow


(FIRST, FORWARD), (SECOND, BACKWARD) = frame_and_flow(6, 4), frame_and_flow(10, -4)
INPUTS = FIRST, SECOND, FORWARD, BACKWARD


def test_each_pair_of_a_batch_shows_its_own_time_with_the_square_in_front():
    times = [0, 0.25, 0.5, 0.75, 1]
    frames = interpolate(*(np.repeat(x, 5, axis=0) for x in INPUTS), times)
    expected = np.concatenate([frame_and_flow(6 + step)[0] for step in range(5)])
    np.testing.assert_allclose(frames, expected, atol=2e-3)


def test_given_metrics_decide_who_is_in_front():
    ground_first = [-50 * np.abs(flow[..., :1]) for flow in (FORWARD, BACKWARD)]
    frame = interpolate(*INPUTS, metrics=ground_first)
    np.testing.assert_allclose(frame[:, :, 12], (GROUND[:, :, 12] + SQUARE[:, :, 4]) / 2, atol=1e-5)


@pytest.mark.parametrize("reach", [3, 1000])
def test_holes_are_filled(reach):
    grey, flows = np.full((1, 9, 9, 3), 0.6), RNG.normal(0, reach, (2, 1, 9, 9, 2))
    np.testing.assert_allclose(interpolate(grey, grey, *flows, 0.3), 0.6, atol=1e-5)


def test_half_a_pixel_keeps_fine_detail_and_the_range():
    def wave(shift):
        return np.tile(0.5 + 0.5 * np.sin(np.arange(32) - shift)[:, None], (1, 4, 1, 1))

    flow = np.full((1, 4, 32, 2), [1, 0])
    frame = interpolate(wave(0), wave(1), flow, -flow).numpy()
    np.testing.assert_allclose(frame[:, :, 3:-3], wave(0.5)[:, :, 3:-3], atol=0.015)
    edge = interpolate(wave(0).round(), wave(1).round(), flow, -flow).numpy()
    assert 0 <= edge.min() <= edge.max() <= 1


def test_gradients_under_xla_match_finite_differences():
    inputs = [*RNG.random((2, 1, 5, 6, 2)), *RNG.uniform(-1, 1, (2, 1, 5, 6, 2)), 0.4]
    inputs, weights = [tf.constant(np.float32(x)) for x in inputs], RNG.random((1, 5, 6, 2))

    @tf.function(jit_compile=True, autograph=False)
    def score(inputs):
        value = tf.reduce_sum(interpolate(*inputs) * weights)
        return value, tf.gradients(value, inputs)

    for index, gradient in enumerate(score(inputs)[1]):
        step = 3e-4 * tf.sign(gradient)
        above, below = (
            score([x + sign * step if i == index else x for i, x in enumerate(inputs)])[0]
            for sign in (1, -1)
        )
        np.testing.assert_allclose((above - below) / 2, np.sum(step * gradient), rtol=0.02)


def test_only_another_scene_is_a_cut():
    one, other = tf.image.resize(RNG.random((2, 12, 12, 3)), [72, 72]).numpy()
    bars = np.float32(abs(np.arange(72) - 36) < 26)[:, None, None]
    pairs = {
        "pan": (one, np.roll(one, 9, 1), 9),
        "fade": (one, 0.4 * one, 0),
        "flash": (one, np.minimum(one + 0.3, 1), 0),
        "noise": (*RNG.normal(0.5, 0.05, (2, 72, 72, 3)), 5),
        "fade of a plain frame": (0 * one + 0.4, 0 * one + 0.5, 0),
        "cut from black": (0 * one, one, 0),
        "cut": (one, other, 0),
        "cut between black bars": (one * bars, other * bars, 0),
    }
    first, second, shifts = (np.float32(part) for part in zip(*pairs.values(), strict=True))
    forward = np.ones([len(pairs), 72, 72, 1]) * shifts[:, None, None, None] * [1, 0]
    found = is_scene_cut(first, second, forward, -forward)
    assert {name: bool(cut) for name, cut in zip(pairs, found, strict=True)} == {
        name: "cut" in name for name in pairs
    }


def test_mistakes_are_explained():
    for time, message in [(1.5, "from 0 to 1, got 1.5"), ([0.2, 0.4], "one for each pair")]:
        with pytest.raises(ValueError, match=message):
            interpolate(*INPUTS, time)
    with pytest.raises(ValueError, match="first and backward must cover the same pixels"):
        interpolate(FIRST, SECOND, FORWARD, BACKWARD[:, 1:])


def test_real_middle_frames_beat_the_plain_mean_by_4_db():
    root, gains = external("data/middlebury"), []
    matcher = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    for pair in data.layouts.middlebury(root):
        frames = pair.read()[0]
        middle = io.read_image(root / "other-gt-interp" / pair.first.parent.name / "frame10i11.png")
        grey = [cv2.cvtColor(np.uint8(255 * frame + 0.5), cv2.COLOR_RGB2GRAY) for frame in frames]
        flows = matcher.calc(*grey, None), matcher.calc(*grey[::-1], None)
        ours = interpolate(*(x[None] for x in (*frames, *flows)))[0]
        gains.append(tf.image.psnr(ours, middle, 1) - tf.image.psnr(sum(frames) / 2, middle, 1))
    assert min(gains) > 0 and np.mean(gains) > 4
