import numpy as np
import pytest
import tensorflow as tf

from benchmarks.clips.scenes import texture
from tests.engine.tiny import CLIP
from tests.models.test_estimator import constant_flow
from tests.support.media import SAMPLES
from tf_flowops import io, models
from tf_flowops.clips import _blend, _in_between


def sliding(shift):
    """Knows that everything moves right by `shift`, in a batch of both directions."""
    return lambda frames: constant_flow(shift, 0)(frames) * [[[[1]]], [[[-1]]]]


@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 1), (np.uint16, 4), (np.float32, 3)])
def test_in_between_frames_keep_their_type_and_channels(dtype, channels):
    scene = np.random.default_rng(0).uniform(0.2, 1, (16, 96, channels))
    scene = (scene * (1 if dtype == np.float32 else np.iinfo(dtype).max)).astype(dtype)
    times = [[0.5], np.arange(9) / 8, [], [0.25]]
    frames = [(scene[:, 24 - 8 * n :][:, :64], times[n]) for n in range(4)]
    for number, result in enumerate(models.Estimator(sliding(8)).interpolate(frames)):
        assert not result.cut
        for time, frame in zip(times[number + 1], result.frames, strict=True):
            assert frame.dtype == dtype
            expected = scene[:, 24 - round(8 * (number + time)) :][:, :64]
            np.testing.assert_allclose(frame[:, 8:-8], expected[:, 8:-8], rtol=1e-5)


def test_a_still_pattern_stays_still_whatever_the_model_finds():
    board = np.uint8(np.indices((32, 32)).__floordiv__(4).sum(0) % 2 * 200)[..., None]
    frames = [(frame, [0.5]) for frame in (board, board, board + 2)]
    same, noisy = (next(r.frames) for r in models.Estimator(sliding(3)).interpolate(frames))
    np.testing.assert_array_equal(same, board)
    np.testing.assert_array_equal(noisy, board + 1)


def test_the_earlier_frame_is_repeated_across_a_cut():
    estimator, frames = models.Estimator(sliding(3)), [(CLIP[0], []), (CLIP[1], [0.3, 0.9])]
    (result,) = estimator.interpolate(frames)
    assert result.cut
    np.testing.assert_array_equal(list(result.frames), [CLIP[0]] * 2)
    (result,) = estimator.interpolate(frames, cuts=False)
    assert not result.cut and (next(result.frames) != CLIP[0]).any()


def pan(places):
    """Frames of a scene that has moved right by these, and a model that knows it."""
    scene = texture((32, 160))
    frames = {place: scene[:, 80 - place :][:, :64] for place in range(80)}

    def model(pair):
        first, second = (
            np.float32([next(p for p in places if np.array_equal(frames[p], x)) for x in batch])
            for batch in pair
        )
        return tf.zeros_like(pair[0][..., :2]) + (second - first)[:, None, None, None] * [1, 0]

    return frames, models.Estimator(model)


def shown_place(frames, made):
    return min(frames, key=lambda place: np.abs(frames[place] - made)[:, 24:-24].mean())


@pytest.mark.parametrize(
    ("places", "intervals", "expected"),
    [
        ([16, 0, 16, 64], [1, 1, 1], [5, 5, 37]),  # 16 t²: truly 4, 4, 36, and straight 8, 8, 40
        ([0, 8, 24, 32], [1, 2, 1], [4, 16, 28]),  # steady, with a frame missing
        ([0, 0, 24, 24], [1, 1, 1], [0, 12, 24]),
    ],
)
def test_paths_bend_with_the_acceleration(places, intervals, expected):
    frames, estimator = pan(places)
    timed = [(frames[p], [0.5], gap) for p, gap in zip(places, [0, *intervals], strict=True)]
    made = [next(result.frames) for result in estimator.interpolate(timed)]
    assert [shown_place(frames, frame) for frame in made] == expected


def test_large_frames_are_judged_at_a_smaller_size(monkeypatch):
    monkeypatch.setattr(_in_between, "_MOST_JUDGED", 1000)
    frames, estimator = pan([0, 8])
    (result,) = estimator.interpolate([(frames[0], []), (frames[8], [0.25])])
    np.testing.assert_allclose(next(result.frames)[:, 10:-10], frames[2][:, 10:-10], atol=1e-5)


def test_a_fade_is_even():
    scene = texture((32, 96))
    frames = [(scene[:, 8:72], []), (0.8 * scene[:, :64], [0.25])]
    (result,) = models.Estimator(sliding(8)).interpolate(frames)
    assert np.abs(next(result.frames)[:, 8:-8] - 0.95 * scene[:, 14:62]).mean() < 0.003


def test_the_pairs_before_a_fault_come_first():
    frames, estimator = pan([0, 8])
    results = estimator.interpolate([(frames[0], []), (frames[8], [0.5]), (frames[8], [], -1)])
    assert shown_place(frames, next(next(results).frames)) == 4
    with pytest.raises(ValueError, match="interval before a frame must be at least 0, got -1"):
        next(results)


def test_a_fixed_caption_stays_over_a_pan(shipped):
    first, second = (io.read_image(SAMPLES / f"caption_{name}.webp") for name in "ab")
    is_letter = (np.minimum(first, second).min(-1) > 0.8) | (
        np.maximum(first, second).max(-1) < 0.2
    )
    is_letter[:98] = False
    (result,) = shipped.interpolate([(first, []), (second, [0.25, 0.5])])
    for time, frame in zip([0.25, 0.5], result.frames, strict=True):
        change = np.abs(frame - first - time * (second - first)).max(-1)[is_letter]
        assert len(change) > 500 and np.mean(change > 0.04) < 0.02
        moved = np.roll(first, -round(16 * time), 1)
        assert np.abs(frame - moved)[:90, 16:-16].mean() < 0.03


def test_the_blend_is_small():
    assert _blend.WEIGHTS.stat().st_size < 10**6
