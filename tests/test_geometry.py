import functools

import keras
import numpy as np
import pytest
import scipy.linalg
import tensorflow as tf

from tests.support.harness import (
    assert_all_close,
    assert_close,
    differentiate,
    normal,
    trace,
    unknown_sizes,
)
from tf_flowops import geometry, layers

RNG = np.random.default_rng(0)


def moving_square():
    """A square on columns 2 to 4 that moves 3 px right, and so hides columns 5 to 7."""
    forward, backward = np.zeros((2, 4, 12, 2), np.float32)
    forward[:, 2:5, 0], backward[:, 5:8, 0] = 3, -3
    return forward, backward


@pytest.mark.parametrize(
    ("size", "expected"), [((32, 32), (2, 2)), ((96, 160), (10, 6)), ((1, 48), (3, 1 / 16))]
)
def test_resizing_scales_each_component_by_its_own_axis(size, expected):
    resized = geometry.resize_flow(np.full((64, 128, 2), [8, 4]), size)
    np.testing.assert_allclose(resized, np.full((*size, 2), expected), rtol=1e-5)


def test_enlarging_is_bilinear_and_shrinking_takes_block_means():
    image = RNG.random((2, 8, 12, 3), np.float32)
    for size, method in [((13, 30), "bilinear"), ((2, 4), "area"), ((8, 12), "nearest")]:
        expected = tf.image.resize(image, size, method)
        np.testing.assert_allclose(geometry.resize_image(image, size), expected, atol=1e-5)


def test_shrinking_by_any_factor_skips_no_pixel():
    one_pixel_each = np.eye(23, dtype=np.float32)[:, None, :, None]
    assert np.all(np.sum(geometry.resize_image(one_pixel_each, (1, 5)), axis=(1, 2, 3)) > 0.1)


@pytest.mark.parametrize("size", [(4, 4), (7, 11), (16, 16), (37, 24)])
def test_sparse_resizing_neither_blends_in_unknown_pixels_nor_makes_holes(size):
    valid = RNG.random((16, 16)) < 0.2
    valid[:8], valid[12:] = True, False
    flow = np.where(valid[..., None], 16.0, np.nan) * np.ones(2)
    resized, known = (part.numpy() for part in geometry.resize_sparse_flow(flow, valid, size))
    np.testing.assert_allclose(resized, known[..., None] * size[::-1], rtol=1e-5)
    assert known[: size[0] // 2].all() and not known[-1].any()


def test_composing_reads_the_second_flow_where_the_first_lands():
    first = np.full((5, 6, 2), [1.5, 1], np.float32)
    second = np.dstack(np.meshgrid(np.arange(6.0), 10 * np.arange(5.0)))
    composed = geometry.compose(first, second)
    np.testing.assert_allclose(composed[2, 1], [1.5 + 2.5, 1 + 30])
    np.testing.assert_allclose(composed[4, 5], [1.5 + 5, 1 + 40])


def test_in_frame_includes_the_edge():
    flow = [[[3, 0], [-1.01, 0], [0, 0.1], [np.nan, 0]]]
    assert geometry.in_frame(flow).numpy().tolist() == [[True, False, False, False]]


def test_both_occlusion_masks_find_the_hidden_columns():
    forward, backward = moving_square()
    hidden = np.broadcast_to(np.isin(np.arange(12), [5, 6, 7]), (4, 12))
    np.testing.assert_array_equal(geometry.occluded_by_consistency(forward, backward), hidden)
    np.testing.assert_array_equal(geometry.occluded_by_splatting(backward[None])[0], hidden)


def test_bad_arguments_are_named():
    flow = np.zeros((1, 4, 4, 2))
    for size in (4, (0, 4), (2.5, 4), (1, 2, 3)):
        with pytest.raises(ValueError, match="size must be"):
            geometry.resize_flow(flow, size)
    with pytest.raises(ValueError, match="first and second must cover the same pixels"):
        geometry.compose(flow, flow[:, 1:])
    for options in ({}, {"size": (2, 2), "scale": 2}):
        with pytest.raises(ValueError, match="either size or scale"):
            layers.ResizeFlow(**options)


@pytest.mark.parametrize(
    ("options", "declared"), [({"size": (3, 15)}, (3, 15)), ({"scale": (0.5, 1.5)}, (None, None))]
)
def test_the_layer_reloads_and_runs_at_any_size_under_xla(tmp_path, options, declared):
    layer = layers.ResizeFlow(**options, dtype="mixed_bfloat16")
    assert layer.compute_output_shape((1, 6, 10, 2)) == (1, 3, 15, 2)
    keras.Sequential([keras.Input((None, None, 2)), layer]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert model.output_shape == (None, *declared, 2)

    @tf.function(jit_compile=True, input_signature=[tf.TensorSpec([None, None, None, 2])])
    def resize(flow):
        resized = model(flow)
        return resized, tf.gradients(resized, flow)[0]

    resized, gradient = resize(np.full((1, 6, 10, 2), 200.4, np.float32))
    np.testing.assert_allclose(resized, np.full((1, 3, 15, 2), [300.6, 100.2]), rtol=1e-6)
    np.testing.assert_allclose(np.sum(gradient, axis=(0, 1, 2)), [45 * 1.5, 45 * 0.5], rtol=1e-5)


def test_volumes_resize_compose_and_leave_the_frame_as_images_do():
    resized = geometry.resize_flow(np.full((1, 4, 6, 8, 3), [8, 6, 4]), (2, 9, 2))
    np.testing.assert_allclose(resized, np.full((1, 2, 9, 2, 3), [2, 9, 2]), rtol=1e-5)
    layer = layers.ResizeFlow(scale=2, data_format="channels_first")
    assert layer.compute_output_shape((1, 3, 2, 4, 5)) == (1, 3, 4, 8, 10)
    volume = RNG.random((2, 4, 6, 8, 3), np.float32)
    means = volume.reshape(2, 2, 2, 2, 3, 4, 2, 3).mean((2, 4, 6))
    np.testing.assert_allclose(geometry.resize_image(volume, (2, 2, 4)), means, atol=1e-6)

    deeper = np.full((1, 3, 2, 2, 3), [0, 0, 1.5], np.float32)
    ramp = np.arange(3.0)[:, None, None, None] * np.ones_like(deeper)
    np.testing.assert_allclose(geometry.compose(deeper, ramp)[0, 0, 0, 0], [1.5, 1.5, 3])
    assert geometry.in_frame(deeper).numpy()[0, :, 0, 0].tolist() == [True, False, False]
    with pytest.raises(ValueError, match=r"for volumes \[N, D, H, W, 3\], got \(3, 2, 2, 3\)"):
        geometry.in_frame(deeper[0])


def motion(kind, axes):
    rng, matrix = np.random.default_rng(axes), np.eye(axes + 1)
    matrix[:-1, -1] = rng.normal(size=axes) * 5
    linear = rng.normal(size=(axes, axes))
    if kind == "similarity":
        matrix[:-1, :-1] = 1.1 * scipy.linalg.expm(linear - linear.T)
    elif kind != "translation":
        matrix[:-1, :-1] += 0.1 * linear
    if kind == "homography":
        matrix[-1, :-1] = rng.normal(size=axes) * 5e-4
    return matrix


def places(size):
    return np.stack(np.indices(size)[::-1], -1)


@pytest.mark.parametrize("size", [(5, 7), (3, 5, 7)])
def test_a_matrix_s_flow_takes_each_pixel_where_the_matrix_does(size):
    matrix = -3 * motion("homography", len(size))
    moved = places(size) @ matrix[:, :-1].T + matrix[:, -1]
    want = moved[..., :-1] / moved[..., -1:] - places(size)
    assert_close(geometry.transform_flow(matrix[None], size), want[None], 1e-6)


def test_a_small_motion_stays_exact_far_from_the_origin():
    flow = geometry.transform_flow([[1, 0, 1e-3], [0, 1, 0], [0, 0, 1]], (1, 8000))
    np.testing.assert_allclose(flow[0, -1], [1e-3, 0], rtol=1e-6)


@pytest.mark.parametrize("size", [(150, 200), (20, 32, 32)])
@pytest.mark.parametrize("kind", ["translation", "similarity", "affine", "homography"])
def test_the_fit_ignores_an_occluder_and_unknown_pixels(kind, size):
    true = geometry.transform_flow(motion(kind, len(size))[None], size).numpy()
    flow = true + normal(*true.shape, scale=0.1)
    flow[..., : size[-1] * 2 // 5, :] += 4
    flow[:, :2] = np.nan
    fitted = geometry.transform_flow(geometry.fit_transform(flow, kind=kind), size)
    assert np.linalg.norm(fitted - true, axis=-1).mean() < 0.01


def test_a_wider_cutoff_compromises_between_two_motions():
    flow = normal(30, 40, 2, scale=0.1)
    flow[:10, :, 0] += 1
    narrow, wide = (geometry.fit_transform(flow, kind="translation", cutoff=c) for c in (3, 30))
    assert abs(narrow[0, 2]) < 0.02 and 0.25 < wide[0, 2] < 1 / 3
    with pytest.raises(ValueError, match="cutoff must be a number above 1"):
        geometry.fit_transform(flow, cutoff=0)


def test_the_fit_follows_the_weights_at_any_size_under_xla(device):
    matrix, size = motion("homography", 2), (130, 140)
    flow = np.stack([geometry.transform_flow(matrix, size)] * 3)
    weights = np.zeros((3, *size), np.float32)
    flow[0, 40:], weights[0], weights[0, :40] = 0, 1e-4, 1e-3
    weights[1, [3, 3, 120, 111], [7, 131, 0, 99]] = 1
    inputs = [tf.constant(flow), tf.constant(weights)]
    fit = functools.partial(geometry.fit_transform, kind="homography")
    fitted = trace(fit, inputs, xla=True, shape=unknown_sizes)(*inputs)
    np.testing.assert_allclose(fitted, [matrix, matrix, np.eye(3)], atol=1e-4)


def test_the_fit_undoes_transform_flow_in_its_gradient_too():
    def round_trip(matrix):
        return geometry.fit_transform(geometry.transform_flow(matrix, (9, 12)), kind="affine")

    matrix, incoming = np.float32(motion("affine", 2)), normal(3, 3)
    fitted, gradient = differentiate(round_trip, [matrix], incoming)
    assert_all_close([fitted, gradient[:2]], [matrix, incoming[:2]], 1e-4)


@pytest.mark.parametrize("size", [(4, 5), (3, 2, 5)])
def test_the_jacobian_and_its_fields(size):
    axes = len(size)
    flow = normal(2, *size, axes)
    slopes = np.stack(np.gradient(flow, axis=range(axes, 0, -1)), -1)
    turn = slopes - slopes.swapaxes(-1, -2)
    curl = turn[..., 1, 0] if axes == 2 else turn[..., [2, 0, 1], [1, 2, 0]]
    expected = {
        geometry.jacobian: slopes,
        geometry.divergence: np.einsum("...ii", slopes),
        geometry.vorticity: curl,
        geometry.strain: slopes - turn / 2,
        geometry.jacobian_determinant: np.linalg.det(np.eye(axes) + slopes),
    }
    fields = trace(
        lambda flow: [field(flow) for field in expected],
        [tf.constant(flow)],
        xla=True,
        shape=lambda _: [None] * (axes + 1) + [axes],
    )
    assert_all_close(fields(flow), list(expected.values()))


def test_integrating_a_turning_velocity_gives_the_rotation():
    generator = np.array([[0, -0.3], [0.3, 0]])
    from_centre = places((21, 21)) - 10
    flow = geometry.integrate(from_centre @ generator.T)
    want = from_centre @ scipy.linalg.expm(generator).T - from_centre
    np.testing.assert_allclose(flow[5:-5, 5:-5], want[5:-5, 5:-5], atol=3e-3)
