import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import tf_flowops as flowops
from tests.support.harness import (
    OpSuite,
    assert_all_close,
    assert_close,
    case,
    check_vector,
    differentiate,
    normal,
    pairs,
    trace,
    vectors,
    with_and_without_xla,
)
from tf_flowops import layers, reference
from tf_flowops.compat import prroi
from tf_flowops.reference import raw_ops


def boxes(count, batch, height, width, spread=0.4):
    """Mostly inside the map. Some cross its edge, and a few are inverted or padding."""
    random = np.random.default_rng([count, batch, height, width])
    centres = random.uniform(size=(count, 2))
    halves = random.uniform(-0.05, 1, (count, 2)) * spread
    corners = np.hstack([centres - halves, centres + halves]) * [width, height, width, height]
    return np.float32(np.hstack([random.uniform(-0.1, batch, (count, 1)), corners]))


def pool(*inputs):
    return flowops.prroi_pool(*inputs, 2)


@st.composite
def poolings(draw):
    shape = draw(st.integers(1, 3)), *draw(pairs(1, 14))
    channels = draw(st.sampled_from([1, 3, 8, 19, 64, 83]))
    scale = draw(st.sampled_from([1, 0.25]))
    rois = boxes(draw(st.integers(1, 9)), *shape, spread=draw(st.sampled_from([0.02, 0.4, 2])))
    rois[:, 1:] = (rois[:, 1:].round() if draw(st.booleans()) else rois[:, 1:]) / scale
    size = draw(pairs(1, 7))
    return case(normal(*shape, channels), rois, output_size=size, spatial_scale=scale)


FEATURES, ROIS = normal(2, 6, 7, 3), boxes(4, 2, 6, 7)


class TestPrRoIPool(OpSuite):
    function, reference, layer = flowops.prroi_pool, reference.prroi_pool, layers.PrRoIPool
    sweep = poolings()
    examples = (
        case(FEATURES, ROIS, output_size=(2, 3), spatial_scale=0.5),
        case(normal(2, 13, 9, 8), boxes(300, 2, 13, 9), output_size=2),
        case(normal(1, 9, 10, 264), boxes(3, 1, 9, 10, spread=2), output_size=1),
        case(normal(1, 3, 4, 131), boxes(2, 1, 3, 4, spread=0.1), output_size=7),
        case(normal(1, 70, 75, 4), np.float32([[0, -2, 1.5, 73, 69]]), output_size=(9, 2)),
        case(normal(1, 9, 20, 5), boxes(3, 1, 9, 20), output_size=(3, 17)),
        # Most tiles are far from every box of the last pass over them.
        case(normal(2, 30, 41, 4), boxes(260, 2, 30, 41, spread=0.05), output_size=2),
    )
    bad_cases = (
        (case(FEATURES[0], ROIS, output_size=2), r"features must .* got \[6, 7, 3\]"),
        (case(FEATURES, ROIS[:, 1:], output_size=2), r"rois must .* got \[4, 4\]"),
        (case(FEATURES, ROIS, output_size=(2, 0)), "output_size must .* got 0"),
        (case(FEATURES, ROIS, output_size=2, spatial_scale=-1), "spatial_scale must .* got -1"),
        (case(FEATURES, ROIS, output_size=2**20), "output may hold at most"),
    )


@with_and_without_xla
@vectors("prroi_pool")
def test_upstream_vectors(device, vector, xla):
    check_vector(vector, prroi.prroi_pool2d, ["features", "rois"], xla)


def test_unit_bins_are_two_by_two_means(backend):
    got = flowops.prroi_pool(FEATURES, [[1.9, 0, 0, 4, 4]], 4)
    assert_close(got, tf.nn.avg_pool2d(FEATURES[1:, :5, :5], 2, 1, "VALID"))


@pytest.mark.parametrize(
    "roi",
    [
        [-1, 1, 1, 4, 4],
        [-0.5, 1, 1, 4, 4],
        [0, 4, 1, 1, 4],
        [0, 1, 2, 4, 2],
        [0, 7, 1, 9, 4],
        [0, 1e30, -1e38, 3e38, -1e30],
        [0, 1, np.nan, 4, 4],
        [0, -np.inf, 1, np.inf, 4],
    ],
    ids=str,
)
def test_padding_empty_outside_and_non_finite_boxes_give_zeros(device, roi):
    for result in differentiate(pool, [FEATURES, np.float32([roi])], tf.ones([1, 2, 2, 3])):
        assert not result.numpy().any()


@with_and_without_xla
@pytest.mark.parametrize("index", [2, 1e30, np.nan])
def test_an_index_past_the_batch_is_never_read(device, pytestconfig, index, xla):
    inputs = [FEATURES, np.float32([[0, 1, 1, 4, 4], [index, 1, 1, 4, 4]])]
    run = trace(lambda *x: differentiate(pool, x, tf.ones([2, 2, 2, 3])), inputs, xla=xla)
    if device == "cpu" and not pytestconfig.getoption("--emulate-cuda"):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"row 1 of rois .* below 2, got"):
            run(*inputs)
        return
    output, features_gradient, rois_gradient = run(*inputs)
    assert np.isnan(output[1]).all() and np.isnan(rois_gradient[1, 1:]).all()
    want = differentiate(pool, [FEATURES, inputs[1][:1]], tf.ones([1, 2, 2, 3]))
    assert_all_close([output[:1], features_gradient, rois_gradient[:1]], want)


@pytest.mark.parametrize("reach", [1e4, 1e9])
def test_a_huge_box_visits_only_the_map(device, reach):
    rois = np.float32([[0, -reach, -reach, reach, reach]])
    output, slope, _ = differentiate(
        lambda *x: flowops.prroi_pool(*x, 1), [FEATURES, rois], tf.ones([1, 1, 1, 3])
    )
    area = 4 * reach**2
    assert_close(output[0, 0, 0] * area, FEATURES[0].sum((0, 1)))
    assert_close(slope[0] * area, np.ones_like(FEATURES[0]))


@pytest.mark.parametrize("corner", [50.3, 49.998])
@pytest.mark.parametrize("bin_size", [1e-2, 1e-3])
def test_tiny_bins_keep_their_precision(backend, corner, bin_size):
    far = corner + 7 * bin_size
    inputs = [normal(1, 53, 53, 2), np.float32([[0, corner, corner, far, far]])]
    got, want = (
        differentiate(lambda *x, f=f: f(*x, 7), list(map(dtype, inputs)), normal(1, 7, 7, 2))
        for f, dtype in ((flowops.prroi_pool, np.float32), (reference.prroi_pool, np.float64))
    )
    assert_all_close(got, want)


@pytest.mark.parametrize("bin_size", [1e-6, 1e-3, 0.49, 0.51])
def test_a_portable_export_keeps_tiny_bins_and_gives_nan_past_the_batch(bin_size):
    box = [2.3, 1.999, 2.3 + 3 * bin_size, 1.999 + 3 * bin_size]
    rois = tf.constant([[index, *box] for index in (1, -1, 2, np.nan)], tf.float32)
    with tf.device("/CPU:0"):  # a GPU would multiply in TF32
        got = raw_ops.flow_ops_prroi_pool(tf.constant(FEATURES), rois, (3, 3), 1.0)
    assert_close(got[:2], flowops.prroi_pool(FEATURES, rois[:2], 3))
    assert np.isnan(got[2:]).all()


def test_a_box_one_float_wide_is_a_point_sample(backend):
    near = np.float32([0.3, 2.7])
    got = flowops.prroi_pool(FEATURES, [[0, *near, *np.nextafter(near, np.float32(9))]], 7)
    assert_close(got, np.broadcast_to(flowops.sample(FEATURES[:1], [near]), (1, 7, 7, 3)))


@with_and_without_xla
def test_no_boxes(device, xla):
    inputs, nothing = [FEATURES, ROIS[:0]], np.zeros((0, 2, 2, 3), np.float32)
    got = trace(lambda *x: differentiate(pool, x, nothing), inputs, xla=xla)(*inputs)
    assert_all_close(got, [nothing, 0 * FEATURES, ROIS[:0]])


def test_boxes_filtered_by_value_work_under_xla(device):
    def filtered(features, rois, keep):
        with tf.GradientTape() as tape:
            tape.watch([features, rois])
            output = pool(features, tf.boolean_mask(rois, keep))
            total = tf.reduce_sum(output**2)
        return output, *map(tf.convert_to_tensor, tape.gradient(total, [features, rois]))

    compiled = tf.function(filtered, jit_compile=True)
    for keep in ([1, 0, 1, 1], [0, 0, 0, 0]):
        inputs = tf.constant(FEATURES), tf.constant(ROIS), np.array(keep, bool)
        assert_all_close(compiled(*inputs), filtered(*inputs))


def test_the_upstream_layer_saves_and_reloads(tmp_path):
    inputs = [keras.Input(array.shape[1:]) for array in (FEATURES, ROIS)]
    keras.Model(inputs, prroi.PrRoIPool2D(2, 3, 0.5)(*inputs)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert model.output_shape == (None, 6, 2, 3)
    assert_close(model([FEATURES, ROIS]), prroi.prroi_pool2d(FEATURES, ROIS, 2, 3, 0.5))
