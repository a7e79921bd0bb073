import numpy as np
import pytest
import scipy.interpolate
import tensorflow as tf

from tests.support.harness import assert_close, differentiate, normal, trace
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


def as_addons_does(images, transforms, interpolation, fill_mode, size, fill_value=0):
    """TensorFlow's own op, which Addons calls."""
    with tf.device("/CPU:0"):
        return tf.raw_ops.ImageProjectiveTransformV3(
            images=images,
            transforms=transforms,
            output_shape=size,
            fill_value=fill_value,
            interpolation=interpolation.upper(),
            fill_mode=fill_mode.upper(),
        )


@pytest.mark.parametrize("fill_mode", ["constant", "reflect", "wrap", "nearest"])
@pytest.mark.parametrize("interpolation", ["nearest", "BILINEAR"])
def test_transform_gives_what_tensorflow_s_op_does(device, interpolation, fill_mode):
    transforms = np.float32(
        [
            [1, 0, -8.5, 0, 1, -0.5, 0, 0],  # halves, on both sides of the image
            [1.3, -0.41, -7.13, 0.57, 2.11, -9.07, 0.011, 0.007],
            [1, 0, 0.3, 0, 1, 0.3, -0.25, 0],  # one column lies at infinity
        ]
    )
    floats = normal(3, 5, 7, 2)
    for images, tolerance in (floats, 2e-5), (np.uint8(np.abs(floats) * 50), 1):
        got = addons.transform(images, transforms, interpolation, fill_mode, (13, 24), None, 3)
        want = as_addons_does(images, transforms, interpolation, fill_mode, (13, 24), 3)
        assert got.dtype == want.dtype
        assert_close(got, want, tolerance, scale=1)
        assert np.mean(np.abs(np.float32(got) - np.float32(want)) > 0.5) < 0.01


def test_rotate_and_translate_take_each_rank_of_image(device):
    image = np.arange(25, dtype=np.int32).reshape(5, 5)
    np.testing.assert_array_equal(addons.rotate(image, np.pi / 2), np.rot90(image))
    both = addons.rotate(np.stack([image[..., None]] * 2), [np.pi, -np.pi / 2])
    np.testing.assert_array_equal(both[..., 0], [np.rot90(image, 2), np.rot90(image, -1)])
    moved = addons.translate(image[..., None], [2, -1], fill_value=-1)
    want = np.pad(image[1:, :3], [(0, 1), (2, 0)], constant_values=-1)
    np.testing.assert_array_equal(moved, want[..., None])


def test_rotate_runs_on_unknown_shapes_and_under_xla_with_a_gradient_for_the_angle(device):
    inputs = [tf.constant(RAMP[0]), tf.constant(0.01)]

    def turn(image, angle):
        return addons.rotate(image, angle, "bilinear", "nearest")

    assert_close(trace(turn, inputs, shape=lambda _: None)(*inputs), turn(*inputs))
    assert trace(turn, inputs).get_concrete_function().structured_outputs.shape == (4, 3, 1)
    slope = trace(lambda *x: differentiate(lambda *x: turn(*x)[1, 1, 0], x, 1.0), inputs, xla=True)
    assert_close(slope(*inputs)[2], 0.5 * np.cos(0.01) + 1.5 * np.sin(0.01))


@pytest.mark.parametrize(("order", "kernel"), [(2, "thin_plate_spline"), (3, "cubic")])
def test_sparse_image_warp_follows_the_spline_through_its_points(device, order, kernel):
    image = normal(1, 9, 11, 2)
    source, dest = np.float32([[[3, 3], [6, 7]], [[4, 2], [5, 8]]])[:, None]
    warped, flow = addons.sparse_image_warp(image, source, dest, order, 0, 2)
    assert_close(tf.gather_nd(warped[0], np.int32(dest[0])), image[0, [3, 6], [3, 7]])

    pinned = [(y, x) for y in (0, 4, 8) for x in (0, 5, 10) if (y, x) != (4, 5)]
    points, moves = [*dest[0], *pinned], [*(dest - source)[0], *np.zeros((8, 2))]
    pixels = np.indices((9, 11)).reshape(2, -1).T
    for smoothing in 0, 3.0:
        _, flow = addons.sparse_image_warp(image, source, dest, order, smoothing, 2)
        want = scipy.interpolate.RBFInterpolator(points, moves, smoothing=smoothing, kernel=kernel)
        assert_close(flow, want(pixels).reshape(1, 9, 11, 2))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (addons.transform, [RAMP, np.eye(3)], r"transforms must have shape \[8\]"),
        (addons.transform, [RAMP, np.ones(8), "cubic"], "interpolation must be one of"),
        (addons.rotate, [RAMP, [1, 2]], "angles must .* each of the 1 images"),
        (addons.translate, [RAMP[None], [1, 2]], "images must have shape"),
        (addons.sparse_image_warp, [RAMP, normal(1, 4, 2), normal(1, 3, 2)], "control points"),
    ],
)
def test_the_transforms_refuse(function, arguments, message):
    with pytest.raises(ValueError, match=message):
        function(*arguments)
