import numpy as np
import pytest
import tensorflow as tf

from tf_flowops import viz


def test_directions_have_the_middlebury_colours():
    right_down_left_up = [[[2, 0], [0, 2], [-2, 0], [0, -2]]]
    expected = [[[255, 0, 0], [255, 229, 0], [0, 209, 255], [88, 0, 255]]]
    np.testing.assert_allclose(viz.flow_to_image(right_down_left_up) * 255, expected, atol=1)


def test_rest_is_white_unknown_is_black_and_excess_is_dark():
    flow = [[[0, 0], [1, -0.0], [4, 0], [np.nan, 0], [1, 1]]]
    picture = viz.flow_to_image(flow, [[1, 1, 1, 1, 0]], max_magnitude=2)
    expected = [[[1, 1, 1], [1, 0.5, 0.5], [0.75, 0, 0], [0, 0, 0], [0, 0, 0]]]
    np.testing.assert_allclose(picture, expected, atol=1e-6)


def test_each_image_of_a_batch_has_its_own_scale_which_ignores_unknown_pixels():
    flow = np.float32([[[[3, 4], [1e10, 0]]], [[[30, 40], [1e10, 0]]], [[[0, 0], [0, 0]]]])
    np.testing.assert_allclose(viz.largest_magnitude(flow), [5, 50, 0])
    pictures = tf.function(viz.flow_to_image, autograph=False)(flow)
    np.testing.assert_allclose(pictures[0], pictures[1], atol=1e-6)
    np.testing.assert_array_equal(pictures[2], 1)


def test_the_legend_shows_each_vector_at_its_own_place():
    legend = viz.flow_legend(9)
    np.testing.assert_allclose(
        legend[4 + 2, 4 - 3], viz.flow_to_image([[[-3, 2]]], max_magnitude=4)[0, 0], atol=1e-6
    )
    np.testing.assert_array_equal(legend[0, 0], 1)


def test_errors_follow_their_legend():
    errors = np.float32([0, 3 / 16, 3 / 4, 3, 12, 48, np.inf, np.nan, 1])
    predicted = np.stack([errors, np.zeros(9)], axis=-1)[None]
    picture = viz.error_to_image(np.zeros((1, 9, 2)), predicted, [[1] * 8 + [0]]).numpy()[0]
    legend = viz.error_legend(1, 5).numpy()[0]
    np.testing.assert_allclose(picture[:8], legend[[0, 0, 1, 2, 3, 4, 4, 4]], atol=1e-5)
    assert picture[0].argmax() == 2 and picture[5].argmax() == 0 and not picture[8].any()


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="max_magnitude must be positive, got 0"):
        viz.flow_to_image(np.zeros((2, 2, 2)), max_magnitude=0)
    with pytest.raises(ValueError, match=r"flow must have shape.*\(2, 4, 5\)"):
        viz.flow_to_image(np.zeros((2, 4, 5)))


def test_a_scalar_field_follows_its_legend():
    values = np.float32([[[-1, 0, 1, 2, 3, 9, np.nan]], [[1] * 7]])
    pictures = viz.scalar_to_image(values, values != 9, centre=1).numpy()
    legend = viz.scalar_legend(1, 5).numpy()[0]
    np.testing.assert_allclose(pictures[0, 0], [*legend, (0, 0, 0), (0, 0, 0)], atol=1e-6)
    np.testing.assert_array_equal(pictures[1], 1)
    assert legend[0].argmax() == 2 and legend[-1].argmax() == 0
    limited = viz.scalar_to_image([[-8, 1]], limit=2)[0]
    np.testing.assert_allclose(limited, legend[[0, 3]], atol=1e-6)


def test_arrows_run_from_each_known_cell_along_its_vector():
    flow = np.zeros((2, 20, 40, 2), np.float32)
    flow[0], flow[0, :, 20:], flow[1] = (0, 3), np.nan, (-1e8, 0)
    draw = tf.function(viz.flow_to_arrows, autograph=False)
    grey = np.full((2, 20, 40, 1), 0.5, np.float32)
    down, left = draw(flow, image=grey, step=20, scale=2, colour=(1, 0, 0)).numpy()
    rows, columns = np.nonzero(down[..., 0] > 0.75)
    assert (rows.min(), rows.max()) == (10, 16) and set(columns) <= {9, 10, 11}
    np.testing.assert_array_equal(down[:, 20:], 0.5)
    assert left[10, :30, 0].min() > 0.75 and left[10, 33:, 0].max() == 0.5
    fitted = viz.flow_to_arrows(np.full((40, 8, 2), (0, 0.01)), step=8).numpy()
    assert fitted[4:, 4].max() < 0.5 and fitted[:2].min() == 1
