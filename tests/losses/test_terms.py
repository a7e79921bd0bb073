"""The windowed terms, and every term on volumes."""

import numpy as np
import pytest
import tensorflow as tf
from skimage.metrics import structural_similarity

from tests.support.harness import assert_all_close, assert_close, differentiate, normal, trace
from tf_flowops import geometry, losses, metrics


def frames(*size):
    first = np.float32(np.random.default_rng(0).random((1, *size, 1)))
    return first, np.clip(first + normal(*first.shape, scale=0.2), 0, 1)


@pytest.mark.parametrize("size", [(9, 12), (8, 9, 10)])
def test_ssim_is_scikit_image_s_where_the_window_fits(device, size):
    first, second = frames(*size)
    fits = np.pad(np.ones(np.subtract(size, 6)), 3)[None]
    want = structural_similarity(
        first[0, ..., 0], second[0, ..., 0], data_range=1, use_sample_covariance=False
    )
    assert_close(losses.ssim(first, second, fits) / fits.mean(), 1 - want, 1e-4)


@pytest.mark.parametrize("size", [(4, 7), (2, 4, 5)])
def test_ncc_correlates_each_window_up_to_the_edges(device, size):
    first, second = frames(*size)
    windows = [(0, *(slice(max(i - 2, 0), i + 3) for i in place)) for place in np.ndindex(size)]
    want = np.mean([np.corrcoef(first[w].ravel(), second[w].ravel())[0, 1] for w in windows])
    assert_close(losses.ncc(first, 900 * second + 100, window=5), 1 - want, 1e-3)


@pytest.mark.parametrize("term", [losses.ssim, losses.ncc])
def test_equal_frames_cost_nothing_even_where_they_are_flat(device, term):
    image = np.concatenate([frames(12, 12)[0], np.full((1, 12, 12, 1), 0.7, np.float32)])
    image[0, :, :9] = 0
    loss, *gradients = differentiate(term, [image, image], 1.0)
    assert abs(loss) < 1e-5 and np.all(np.abs(gradients) < 1e-2)
    with pytest.raises(ValueError, match="window must be odd, got 4"):
        term(image, image, window=4)


def test_unsupervised_takes_the_windowed_terms_under_xla(device):
    first = np.tile(frames(8, 8)[0], 3)
    loss = losses.Unsupervised({"ssim": 1, "ncc": 1}, border=None)

    def cost(flow):
        return differentiate(
            lambda f: loss((first, np.roll(first, 1, 2)), ([f], [-f])), [flow], 1.0
        )

    halfway = tf.fill([1, 8, 8, 2], 0.5) * [1, 0]
    assert_all_close(trace(cost, [halfway], xla=True)(halfway), cost(halfway), 1e-4)
    assert np.sum(cost(halfway)[1][..., 0]) < 0 and cost(2 * halfway)[0] < cost(halfway)[0]


@pytest.mark.parametrize("order", [1, 2])
def test_smoothness_treats_a_volume_s_three_axes_alike(order):
    flow, image = normal(1, 4, 5, 6, 3), normal(1, 4, 5, 6, 1, scale=0.01)
    turned, turned_image = (np.moveaxis(x, 1, 3) for x in (flow, image))
    assert_close(losses.smoothness(turned, order=order), losses.smoothness(flow, order=order))
    assert_close(
        losses.edge_aware_smoothness(turned, turned_image, order=order),
        losses.edge_aware_smoothness(flow, image, order=order),
    )
    affine = geometry.transform_flow(np.diag([1, 1, 2, 1])[None], (4, 5, 6))
    is_least = np.isclose(*(losses.smoothness(f, order=order) for f in (affine, 0 * affine)))
    assert is_least == (order == 2)


@pytest.mark.parametrize("term", [losses.photometric, losses.gradient, losses.census])
def test_the_photometric_terms_treat_a_volume_s_three_axes_alike(term):
    volumes = [*frames(4, 5, 6), normal(1, 4, 5, 6) > 0]
    assert_close(term(*(np.moveaxis(x, 1, 3) for x in volumes)), term(*volumes))
    assert term(*volumes) > 10 * term(volumes[0], volumes[0], volumes[2])


def test_volumes_are_scored_by_voxel_or_by_volume():
    true, valid = np.zeros((2, 2, 3, 4, 3)), np.ones((2, 2, 3, 4), bool)
    predicted, valid[1, 1] = true + np.reshape([[1, 2, 2], [2, 4, 4]], (2, 1, 1, 1, 3)), False
    assert_close(metrics.end_point_error(true, predicted, valid), 4)
    assert_close(metrics.EndPointError(average="image")(true, predicted, valid), 4.5)
