"""What the shipped weights are held to."""

import functools
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tensorflow as tf

from benchmarks.accuracy import specimens
from tests.support.external import external
from tf_flowops import io, metrics, models

load = functools.cache(models.load)


@pytest.fixture(params=models.TRAINED)
def model(request):
    return load(request.param)


def lengths(flow):
    return np.linalg.norm(flow, axis=-1)


@functools.cache
def motorcycle():
    """The frames, the true flow, and where that is known."""
    left, right, disparity = skimage.data.stereo_motorcycle()
    valid = np.isfinite(disparity)
    return left, right, np.dstack([np.where(valid, -disparity, 0), 0 * valid]), valid


def test_the_package_stays_small():
    assert (
        sum(path.stat().st_size for path in Path(models.__file__).parents[1].rglob("*.keras"))
        < 25e6
    )


@pytest.mark.parametrize("name", models.TRAINED)
def test_a_preset_names_the_network_of_its_file(name):
    assert models.PRESETS[name].network().design == load(name).design


@pytest.mark.parametrize(
    ("name", "scene", "error"),
    [
        ("default", "RubberWhale", 0.083),
        ("default", "Urban2", 0.162),
        ("quick", "RubberWhale", 0.111),
        ("quick", "Urban2", 0.224),
    ],
)
def test_it_scores_what_it_did_for_its_card(name, scene, error):
    folder = external("data/middlebury")
    frames = (io.read_image(folder / f"other-data/{scene}/frame{n}.png") for n in (10, 11))
    true, valid = io.read_flow(folder / f"other-gt-flow/{scene}/flow10.flo")
    found = metrics.end_point_error(true, models.estimate(load(name), *frames), valid)
    assert float(found) == pytest.approx(error, abs=0.01)


@pytest.mark.parametrize("step", [1, -1], ids=["as it is", "mirrored"])
def test_where_little_matches_it_is_no_worse_than_zero_flow(step):
    folder = external("data/wide/sintel_ambush_4")
    frames = (io.read_image(folder / f"{name}.png")[:, ::step] for name in ("first", "second"))
    true, _ = io.read_flow(folder / "flow.png")
    true = true[:, ::step] * [step, 1]
    assert lengths(models.estimate(load(), *frames) - true).mean() < lengths(true).mean()


def drift(model, colour, noise, size):
    frames = np.random.default_rng(0).normal(colour, noise, (2, *size, 3))
    return lengths(models.estimate(model, *frames.round().clip(0, 255).astype(np.uint8))).mean()


@pytest.mark.parametrize("noise", [0, 2, 6])
@pytest.mark.parametrize(
    "colour",
    [(0, 0, 0), (128, 128, 128), (255, 255, 255), (0, 177, 64), (250, 10, 10), (9, 9, 200)],
)
def test_still_plain_frames_stay_still(model, colour, noise):
    assert drift(model, colour, noise, (240, 320)) < 0.5


def test_more_levels_do_not_make_a_plain_frame_drift(model):
    assert drift(model, 128, 6, (540, 960)) < 0.5


@pytest.mark.parametrize(
    ("height", "width", "pan", "most"), [(540, 960, 200, 1), (2160, 3840, 400, 2)]
)
def test_it_follows_a_fast_pan(model, height, width, pan, most):
    canvas = tf.image.resize(motorcycle()[0], [height, width + pan], "bicubic").numpy()
    canvas = canvas.round().clip(0, 255).astype(np.uint8)
    flow = models.estimate(model, canvas[:, pan:], canvas[:, :width])
    assert lengths(flow - [pan, 0]).mean() < most


def vortex(points, side):
    """A smooth swirl about the centre, of 1.5 px at its fastest."""
    x, y = np.moveaxis((points - side / 2) / (side / 5), -1, 0)
    return 1.5 * np.stack([-y, x], -1) * np.exp((1 - x**2 - y**2) / 2)[..., None]


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 4095)])
def test_it_resolves_a_slight_deformation_of_particles(model, dtype, white):
    side, rng = 256, np.random.default_rng(0)
    particles, brightness = rng.uniform(-4, side + 4, (3000, 2)), rng.uniform(0.4, 1, 3000)

    def photograph(points):
        across, down = np.exp(-((np.arange(side) - points.T[..., None]) ** 2) / 2)
        return (white * ((down.T * brightness) @ across).clip(0, 1)).round().astype(dtype)

    frames = photograph(particles), photograph(particles + vortex(particles, side))
    true = vortex(np.dstack(np.meshgrid(np.arange(side), np.arange(side))), side)
    assert lengths(models.estimate(model, *frames) - true).mean() < 0.1


def test_the_surest_pixels_are_the_best(model):
    left, right, true, valid = motorcycle()
    flow, uncertainty = models.estimate(model, left, right, uncertainty=True)
    errors = lengths(flow - true)[valid]
    surest = uncertainty[valid] < np.quantile(uncertainty[valid], 0.8)
    assert errors[surest].mean() < 0.5 * errors.mean()


@pytest.mark.parametrize("iterations", [1, 5, 100])
def test_any_number_of_iterations_is_safe(model, iterations):
    left, right, true, valid = motorcycle()
    flow = models.estimate(model, left, right, iterations=iterations)
    assert lengths(flow - true)[valid].mean() < 2.628  # what OpenCV's DIS scores


def test_equal_frames_give_no_flow(model):
    frame = motorcycle()[0][:240, :320]
    assert lengths(models.estimate(model, frame, frame.copy())).mean() < 0.001


@pytest.mark.parametrize("shift", [(0.1, -0.25), (2.25, 0.5), (-3.75, 1.4)])
@pytest.mark.parametrize("radius", [0.8, 1.5])
def test_shifted_speckle_has_no_bias(model, radius, shift):
    first, second, true = specimens.spotted(lambda points: 0 * points + shift, radius, 0.06)
    errors = (models.estimate(model, first, second) - true)[8:-8, 8:-8]
    assert lengths(errors.mean((0, 1))) < 0.02


def test_a_dim_picture_gives_what_it_does_made_bright(model):
    left, right, true, valid = motorcycle()
    dim = [np.uint16(frame * (400 / 255) + 1000.5) for frame in (left, right)]
    bright = [(frame - 1000) * 163 for frame in dim]
    errors = [lengths(models.estimate(model, *each) - true)[valid].mean() for each in (dim, bright)]
    assert errors[0] == pytest.approx(errors[1], rel=0.02)


def test_the_uncertainty_tells_very_good_flow_from_good(model):
    first, second, true = specimens.stretched_plate()
    faint = [
        0.05 * x + np.random.default_rng(n).normal(100, 9, x.shape)
        for n, x in enumerate((first, second))
    ]
    expected, real = [], []
    for frames in (first, second), np.uint8(faint):
        flow, uncertainty = models.estimate(model, *frames, uncertainty=True)
        expected.append(np.median(uncertainty))
        real.append(lengths(flow - true).mean())
    assert real[0] < 0.05 and real[1] > 0.15
    np.testing.assert_array_less(np.abs(np.log2(np.divide(expected, real))), 1.2)
