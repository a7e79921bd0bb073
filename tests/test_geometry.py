import keras
import numpy as np
import pytest
import tensorflow as tf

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
