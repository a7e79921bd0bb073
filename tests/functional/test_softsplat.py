import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import tf_flowops as flowops
from tests.support.flows import flow_to_one_point, flows, hostile_flow
from tests.support.harness import (
    OpSuite,
    assert_all_close,
    assert_close,
    case,
    check_vector,
    differentiate,
    normal,
    vectors,
    with_and_without_xla,
)
from tf_flowops import _native, layers, reference
from tf_flowops.compat import softsplat as upstream

MODES = ["sum", "average", "linear", "softmax"]


def pytest_generate_tests(metafunc):
    """A GPU chooses tiles only for frames larger than these, so each test also forces them."""
    if tf.config.list_physical_devices("GPU") or metafunc.config.getoption("--emulate-cuda"):
        metafunc.parametrize("kernel", ["softsplat/sorted_cells", "softsplat/tiles"], indirect=True)


@pytest.fixture(autouse=True)
def kernel(request):
    with _native.watch_kernels(force=getattr(request, "param", "")):
        yield


def splat_case(flow, channels, mode):
    metric = normal(*flow.shape[:3], 1, seed=2)
    metrics = {"linear": [np.abs(metric) + 0.1], "softmax": [metric]}.get(mode, [])
    return case(normal(*flow.shape[:3], channels, seed=1), flow, *metrics, mode=mode)


def softmax_splat(*inputs):
    return flowops.softsplat(*inputs, mode="softmax")


def row(*values):
    return np.float32(values).reshape(1, 1, -1, 1)


def horizontal(*dx):
    return np.concatenate([row(*dx), 0 * np.ones_like(row(*dx))], -1)


def channels_first(*arrays):
    return [np.transpose(array, [0, 3, 1, 2]) for array in arrays]


IMAGE, FLOW, METRIC = splat_case(normal(2, 5, 7, 2, scale=2), 3, "softmax").inputs


class TestSoftsplat(OpSuite):
    function, reference, layer = flowops.softsplat, reference.softsplat, layers.Softsplat
    sweep = st.builds(
        splat_case, flows(), st.sampled_from([1, 2, 3, 4, 5, 8, 19, 40]), st.sampled_from(MODES)
    )
    examples = (
        case(IMAGE, FLOW, METRIC, mode="softmax"),
        splat_case(normal(1, 30, 140, 2, scale=6), 8, "linear"),
        splat_case(normal(1, 3, 4, 2), 299, "average"),
        splat_case(hostile_flow(1, 4, 5), 2, "sum"),
        splat_case(flow_to_one_point(20, 31, (7.25, 9.5)), 24, "softmax"),
        splat_case(flow_to_one_point(11, 12, (3.5, 2.25)), 101, "average"),
        splat_case(normal(2, 35, 70, 2, scale=4), 4, "linear"),
    )
    more_small_examples = (examples[3], splat_case(FLOW, 2, "average"))
    bad_cases = (
        (case(IMAGE[0], FLOW, mode="sum"), r"image must .* got \[5, 7, 3\]"),
        (case(IMAGE, FLOW[:, 1:], mode="sum"), r"flow must .* got \[2, 4, 7, 2\]"),
        (case(IMAGE, FLOW, FLOW, mode="linear"), r"metric must .* got \[2, 5, 7, 2\]"),
        (case(IMAGE, FLOW, mode="softmax"), "'softmax' needs a metric"),
        (case(IMAGE, FLOW, METRIC, mode="average"), "'average' takes no metric"),
        (case(IMAGE, FLOW, mode="mean"), "mode must .* got 'mean'"),
    )


def metric_name(vector):
    return ["metric"] if "metric" in vector else []


@with_and_without_xla
@vectors("softsplat")
def test_current_vectors(device, vector, xla):
    def function(image, flow, metric=None, *, mode):
        return upstream.softsplat(image, flow, metric, mode)

    check_vector(vector, function, ["input", "flow", *metric_name(vector)], xla)


@with_and_without_xla
@vectors("softsplat_legacy")
def test_legacy_vectors(device, vector, xla):
    def function(image, flow, metric=None, *, mode):
        return upstream.ModuleSoftsplat(mode)(image, flow, metric)

    check_vector(vector, function, ["input", "flow", *metric_name(vector)], xla)


def test_splatting_the_first_frame_moves_a_dot_on(device):
    first, second = np.zeros((2, 1, 8, 12, 1), np.float32)
    first[0, 2, 6] = second[0, 5, 10] = 1
    flow = np.broadcast_to(np.float32([4, 3]), (1, 8, 12, 2))
    assert_close(layers.Softsplat("average")([first, flow]), second)


def test_zero_flow_is_exact_on_a_wide_bfloat16_image(device):
    image = tf.cast(normal(1, 2, 4096, 1), tf.bfloat16)
    flow = tf.zeros([1, 2, 4096, 2], tf.bfloat16)
    assert_close(softmax_splat(image, flow, image), image, 0)


@pytest.mark.parametrize("shift", [-1000, 1000])
def test_adding_a_constant_to_the_metric_changes_nothing(backend, shift):
    metric = np.round(METRIC * 64) / 64
    got, want = (differentiate(softmax_splat, [IMAGE, FLOW, metric + s], IMAGE) for s in (shift, 0))
    assert_all_close(got, want)


def test_a_wide_metric_leaves_no_false_holes(backend):
    # The second pixel touches the third with weight 0, and wins the fourth.
    inputs = [row(1, 2, 3, 4, 5), horizontal(0, 0, 0, 0, -1), row(-1e3, 1e3, -1e3, 1e3, -1e3)]
    output, *gradients = differentiate(softmax_splat, inputs, row(1, 1, 1, 1, 1))
    assert_close(output, row(1, 2, 3, 4, 0))
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert_close(gradients[1][0, 0, :, 0], [0, 1e4 * (2 - 3), 0, 0, 0])


def test_a_metric_of_minus_infinity_masks_a_pixel(backend):
    inputs = [row(1, 2, 3), horizontal(1, 0, 0), row(0, -np.inf, -np.inf)]
    output, *gradients = differentiate(softmax_splat, inputs, row(1, 1, 1))
    assert_close(output, row(0, 1, 0))
    assert all(np.isfinite(gradient).all() for gradient in gradients)


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_constant_image_stays_constant_and_holes_are_zero(backend, mode):
    flow = np.broadcast_to(np.float32([10 + 1e-6, 0]), (1, 2, 16, 2)).copy()
    flow[:, :, 3:] = 100
    _, _, *metric = splat_case(flow, 3, mode).inputs
    image = np.full((1, 2, 16, 3), 0.7, np.float32)
    output, _, *slopes = differentiate(
        lambda *x: flowops.softsplat(*x, mode=mode), [image, flow, *metric], image
    )
    assert_close(output, image * row(*[0] * 10, 1, 1, 1, 1, 0, 0))
    assert all(np.abs(slope).max() < 1e-3 for slope in slopes)


def test_zero_flow_has_the_right_hand_slope_except_into_a_hole(backend):
    inputs = [row(0, 1, 4, 9), horizontal(0, 0, 0, 50)]
    _, slope = differentiate(
        lambda *x: flowops.softsplat(*x, mode="average"), inputs, row(1, 1, 1, 1), [1]
    )
    assert slope[0, 0, :, 0].numpy().tolist() == [-1, -3, 0, 0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e30])
def test_a_pixel_whose_flow_is_not_finite_is_dropped(backend, value):
    inputs = [row(1, np.nan), horizontal(0.5, value), row(0, np.nan)]
    output, *gradients = differentiate(softmax_splat, inputs, row(1, 1))
    assert_close(output, row(1, 1))
    assert not any(gradient.numpy()[0, 0, 1].any() for gradient in gradients)


@pytest.mark.parametrize("suffix", ["addeps", "zeroeps", "clipeps"])
def test_upstream_average_with_a_suffix_keeps_every_channel(device, suffix):
    image, flow, metric = channels_first(IMAGE, FLOW, 0 * METRIC + 1)
    want = upstream.softsplat(image, flow, metric, f"linear-{suffix}")
    assert_close(upstream.softsplat(image, flow, None, f"avg-{suffix}"), want)
    assert want.shape == image.shape


def test_upstream_refuses_an_unknown_suffix():
    with pytest.raises(ValueError, match=r"strMode must .* got 'soft-noeps'"):
        upstream.softsplat(*channels_first(IMAGE, FLOW, METRIC), "soft-noeps")


def test_only_the_older_interface_ignores_a_spare_metric():
    image, flow, metric = channels_first(IMAGE, FLOW, METRIC)
    got = upstream.FunctionSoftsplat(image, flow, metric, "summation")
    assert_close(got, upstream.softsplat(image, flow, None, "sum"))
    with pytest.raises(ValueError, match="takes no metric"):
        upstream.softsplat(image, flow, metric, "sum")


@pytest.mark.parametrize("mode", ["soft", "soft-zeroeps", "soft-clipeps"])
def test_upstream_metric_does_not_overflow(device, mode):
    inputs = channels_first(IMAGE, FLOW.round(), METRIC + 1000)
    got = differentiate(lambda *x: upstream.softsplat(*x, mode), inputs, inputs[0])
    assert_close(got[0], *channels_first(softmax_splat(IMAGE, FLOW.round(), METRIC + 1000)))
    assert all(np.isfinite(gradient).all() for gradient in got)


@pytest.mark.parametrize(("mode", "slope"), [("avg", 2e7), ("avg-zeroeps", 2)])
def test_upstream_keeps_its_slope_into_a_hole(device, mode, slope):
    inputs = channels_first(row(2, 0), horizontal(0, 50))
    _, got = differentiate(
        lambda *x: upstream.softsplat(*x, None, mode), inputs, [[[[0.0, 1.0]]]], [1]
    )
    assert_close(got[0, 0, 0, 0], slope)


def test_a_negative_weight_divides_as_it_is(backend):
    got = flowops.softsplat(row(1, 4), horizontal(0, -1), row(-1, -2), mode="linear")
    assert_close(got, row(3, 0))


def test_the_older_module_saves_and_reloads(tmp_path):
    arrays = channels_first(IMAGE, FLOW, METRIC)
    inputs = [keras.Input(array.shape[1:]) for array in arrays]
    keras.Model(inputs, upstream.ModuleSoftsplat("softmax")(*inputs)).save(tmp_path / "m.keras")
    got = keras.saving.load_model(tmp_path / "m.keras")(arrays)
    assert_close(got, upstream.FunctionSoftsplat(*arrays, "softmax"))


def test_a_crowd_on_the_corner_of_four_gpu_tiles(device):
    image, metric = np.abs(normal(1, 130, 130, 2)), normal(1, 130, 130, 1, scale=3)
    got = softmax_splat(image, flow_to_one_point(130, 130, (31.5, 15.5)), metric)
    masses, want = np.exp(np.float64(metric)), np.zeros(image.shape)
    want[0, 15:17, 31:33] = (masses * image).sum((0, 1, 2)) / masses.sum()
    assert_close(got, want)
