import numpy as np
import pytest
import tensorflow as tf

from tests.support.harness import assert_close, normal
from tf_flowops.compat import addons

RAMP = np.arange(12, dtype=np.float32).reshape(1, 4, 3, 1)  # 3y + x


def test_interpolate_bilinear_takes_either_indexing_and_repeats_the_edge(device):
    points = np.float32([[[0, 0], [2, 0.5], [1.5, 1.5], [9, -4]]])
    want = np.float32([0, 6.5, 6, 9]).reshape(1, 4, 1)
    assert_close(addons.interpolate_bilinear(RAMP, points), want)
    assert_close(addons.interpolate_bilinear(RAMP, points[..., ::-1], indexing="xy"), want)


def test_one_batch_of_points_serves_every_image_at_any_shape(device):
    unknown = tf.TensorSpec(None)
    interpolate = addons.interpolate_bilinear.get_concrete_function(unknown, unknown)
    for batch in 1, 3:
        grid = tf.constant(normal(batch, 4, 3, 2))
        assert_close(interpolate(grid, tf.constant([[[2.0, 1.0]]])), grid[:, 2, 1:2])


def test_dense_image_warp_is_a_tf_function(device):
    unknown = tf.TensorSpec(None)
    warp = addons.dense_image_warp.get_concrete_function(unknown, unknown)
    assert_close(warp(tf.constant(RAMP), tf.ones([1, 4, 3, 2]))[:, 1:, 1:], RAMP[:, :-1, :-1])


@pytest.mark.parametrize(
    ("grid", "points", "indexing", "message"),
    [
        (RAMP[0], normal(1, 2, 2), "ij", "grid must have shape"),
        (RAMP, normal(2, 2), "ij", "query_points must have shape"),
        (RAMP, normal(2, 5, 2), "ij", "query_points must have shape"),
        (RAMP, normal(1, 2, 2), "yx", "indexing must be one of"),
    ],
)
def test_interpolate_bilinear_refuses(grid, points, indexing, message):
    with pytest.raises(ValueError, match=message):
        addons.interpolate_bilinear.python_function(grid, points, indexing)
