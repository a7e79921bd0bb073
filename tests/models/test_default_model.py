"""What the shipped weights are held to."""

import functools

import numpy as np
import pytest
import skimage.data
import tensorflow as tf

from tests.support.external import external
from tf_flowops import io, metrics, models

shipped = functools.cache(models.load)


def lengths(flow):
    return np.linalg.norm(flow, axis=-1)


@functools.cache
def motorcycle():
    """The frames, the true flow, and where that is known."""
    left, right, disparity = skimage.data.stereo_motorcycle()
    valid = np.isfinite(disparity)
    return left, right, np.dstack([np.where(valid, -disparity, 0), 0 * valid]), valid


def test_the_package_stays_small():
    assert isinstance(shipped(), models.Cascade)
    assert models.PRESETS["default"].path.stat().st_size < 12e6


@pytest.mark.parametrize(("scene", "published"), [("RubberWhale", 0.120), ("Venus", 0.146)])
def test_it_scores_what_its_card_says(scene, published):
    folder = external("data/middlebury")
    frames = (io.read_image(folder / f"other-data/{scene}/frame{n}.png") for n in (10, 11))
    true, valid = io.read_flow(folder / f"other-gt-flow/{scene}/flow10.flo")
    error = metrics.end_point_error(true, models.estimate(shipped(), *frames), valid)
    assert float(error) == pytest.approx(published, abs=0.01)


def drift(colour, noise, size):
    frames = np.random.default_rng(0).normal(colour, noise, (2, *size, 3))
    return lengths(models.estimate(shipped(), *frames.round().clip(0, 255).astype(np.uint8))).mean()


@pytest.mark.parametrize("noise", [0, 2, 6])
@pytest.mark.parametrize(
    "colour",
    [(0, 0, 0), (128, 128, 128), (255, 255, 255), (0, 177, 64), (250, 10, 10), (9, 9, 200)],
)
def test_still_plain_frames_stay_still(colour, noise):
    assert drift(colour, noise, (240, 320)) < 0.5


def test_more_levels_do_not_make_a_plain_frame_drift():
    assert drift(128, 6, (540, 960)) < 0.5


@pytest.mark.parametrize(
    ("height", "width", "pan", "most"), [(540, 960, 200, 1), (2160, 3840, 400, 2)]
)
def test_it_follows_a_fast_pan(height, width, pan, most):
    canvas = tf.image.resize(motorcycle()[0], [height, width + pan], "bicubic").numpy()
    canvas = canvas.round().clip(0, 255).astype(np.uint8)
    flow = models.estimate(shipped(), canvas[:, pan:], canvas[:, :width])
    assert lengths(flow - [pan, 0]).mean() < most


def vortex(points, side):
    """A smooth swirl about the centre, of 1.5 px at its fastest."""
    x, y = np.moveaxis((points - side / 2) / (side / 5), -1, 0)
    return 1.5 * np.stack([-y, x], -1) * np.exp((1 - x**2 - y**2) / 2)[..., None]


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 4095)])
def test_it_resolves_a_slight_deformation_of_particles(dtype, white):
    side, rng = 256, np.random.default_rng(0)
    particles, brightness = rng.uniform(-4, side + 4, (3000, 2)), rng.uniform(0.4, 1, 3000)

    def photograph(points):
        across, down = np.exp(-((np.arange(side) - points.T[..., None]) ** 2) / 2)
        return (white * ((down.T * brightness) @ across).clip(0, 1)).round().astype(dtype)

    frames = photograph(particles), photograph(particles + vortex(particles, side))
    true = vortex(np.dstack(np.meshgrid(np.arange(side), np.arange(side))), side)
    assert lengths(models.estimate(shipped(), *frames) - true).mean() < 0.1


def test_the_surest_pixels_are_the_best():
    left, right, true, valid = motorcycle()
    flow, uncertainty = models.estimate(shipped(), left, right, uncertainty=True)
    errors = lengths(flow - true)[valid]
    surest = uncertainty[valid] < np.quantile(uncertainty[valid], 0.8)
    assert errors[surest].mean() < 0.5 * errors.mean()


@pytest.mark.parametrize("iterations", [1, 5, 100])
def test_any_number_of_iterations_is_safe(iterations):
    left, right, true, valid = motorcycle()
    flow = models.estimate(shipped(), left, right, iterations=iterations)
    assert lengths(flow - true)[valid].mean() < 2.628  # what OpenCV's DIS scores
