import numpy as np
import pytest

from benchmarks.clips import scenes
from tf_flowops import clips

SIZE, COUNT = (90, 160), 120
TIMES = np.arange(COUNT) / 24


def steadied(moves, most_zoom=1.2, times=TIMES):
    """The places of a scene's point in the new frames, the views, and the zoom."""
    path = scenes.camera(moves, SIZE)
    steps = path @ np.linalg.inv(np.roll(path, 1, 0))
    views, zoom = clips.steady_views(steps, times, SIZE, 1.0, most_zoom)
    seen = np.linalg.solve(views, path) @ [30, 20, 1]
    return seen[:, :2] / seen[:, 2:], views, zoom


def inset(views):
    """Of the corner that comes nearest to a border."""
    places = np.array([scenes.places(view, SIZE)[[0, 0, -1, -1], [0, -1, 0, -1]] for view in views])
    return min(places.min(), (np.subtract(SIZE[::-1], 1) - places).min())


@pytest.mark.parametrize("freedoms", [2, 4, 6])
def test_shake_goes_with_just_enough_zoom(freedoms):
    moves = np.random.default_rng(0).normal(0, 0.5, (COUNT, freedoms))
    moves[:, 0] += 0.3 * np.arange(COUNT)
    places, views, zoom = steadied(moves)
    assert np.abs(np.diff(places, 2, axis=0)).max() < 0.02
    assert 1.01 < zoom < 1.15 and inset(views) == pytest.approx(0, abs=1e-6)


def test_a_steady_pan_is_left_alone_also_at_uneven_times():
    times = np.cumsum(np.random.default_rng(0).uniform(0.02, 0.06, COUNT))
    _, views, zoom = steadied(times[:, None] * [40, 10], times=times)
    np.testing.assert_allclose(views, [np.eye(3)] * COUNT, atol=0.01)
    assert zoom == pytest.approx(1, abs=1e-3)


def test_a_sudden_pan_keeps_to_the_zooms_limit_and_still_loses_its_shake():
    moves = np.random.default_rng(0).normal(0, 0.5, (COUNT, 2))
    moves[:, 0] += 60 * np.tanh((np.arange(COUNT) - 60) / 8)
    places, views, zoom = steadied(moves, 1.1)
    assert zoom <= 1.1 + 1e-9 and inset(views) > -1e-6
    assert np.abs(np.diff(places[:, 1], 2)).mean() < 0.1


@pytest.mark.parametrize("count", [1, 2])
def test_the_shortest_shots_stay_as_they_are(count):
    _, views, _ = steadied(np.arange(2.0 * count).reshape(count, 2), times=TIMES[:count])
    np.testing.assert_allclose(views, [np.eye(3)] * count, atol=0.01)
