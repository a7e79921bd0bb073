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
