import functools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st
from scipy import ndimage

import tf_flowops as flowops
from tests.support.flows import hostile_flow
from tests.support.harness import (
    OpSuite,
    assert_all_close,
    assert_close,
    case,
    check_vector,
    differentiate,
    normal,
    trace,
    vectors,
    with_and_without_xla,
)
from tf_flowops import _native, layers, reference
from tf_flowops.compat import addons, unflow

BORDERS = ["zero", "clamp", "reflect", "wrap"]
INTERPOLATIONS = ["bilinear", "nearest", "bicubic"]
channel_counts = st.sampled_from([1, 2, 3, 4, 5, 8, 16, 19, 40, 67])
widths = st.sampled_from([1, 2, 7, 20, 131])


@st.composite
def shapes_and_options(draw):
    """Half are plain warps, which have kernels of their own."""
    shape = [draw(st.integers(1, 3)), draw(st.integers(1, 12)), draw(widths), draw(channel_counts)]
    if draw(st.booleans()):
        return shape, {"border": draw(st.sampled_from(BORDERS[:2]))}
    interpolation = draw(st.sampled_from(INTERPOLATIONS))
    if interpolation != "bicubic" and draw(st.booleans()):
        shape[1:2] = draw(st.integers(1, 5)), draw(st.integers(1, 5))
    return shape, {"border": draw(st.sampled_from(BORDERS)), "interpolation": interpolation}


@st.composite
def warps(draw):
    shape, options = draw(shapes_and_options())
    flow = normal(*shape[:-1], len(shape) - 2, scale=draw(st.sampled_from([0.5, 3, 30])))
    return case(normal(*shape), flow.round() if draw(st.booleans()) else flow, **options)


@st.composite
def samplings(draw):
    shape, options = draw(shapes_and_options())
    points = draw(st.lists(st.sampled_from([1, 3, 14]), max_size=3))
    coords = normal(shape[0], *points, len(shape) - 2, scale=0.5) + 0.5
    return case(normal(*shape), coords * np.float32(shape[-2:0:-1]), **options)


def warping(*shape, scale=2, **options):
    return case(normal(*shape), normal(*shape[:-1], len(shape) - 2, scale=scale), **options)


def hostile_volume_flow(*shape):
    return np.concatenate([hostile_flow(*shape), hostile_flow(*shape)[:, ::-1, ..., :1]], -1)


IMAGE, VOLUME = normal(1, 4, 4, 3), normal(1, 2, 4, 4, 3)


class TestBackwardWarp(OpSuite):
    function, reference, layer = flowops.backward_warp, reference.backward_warp, layers.BackwardWarp
    sweep = warps()
    examples = (
        warping(2, 5, 7, 3, border="clamp"),
        warping(1, 40, 140, 24, scale=6),
        warping(2, 40, 70, 3, scale=3),  # one tile spans both images
        warping(1, 70, 80, 2, scale=40),  # too scattered for a patch
        warping(1, 3, 4, 299, scale=1),
        case(normal(1, 4, 5, 8), hostile_flow(1, 4, 5)),
        case(normal(1, 4, 5, 2), hostile_flow(1, 4, 5), border="clamp"),
        warping(2, 37, 41, 3, scale=9, interpolation="bicubic", border="reflect"),
        case(normal(1, 9, 19, 44), hostile_flow(1, 9, 19), interpolation="bicubic", border="wrap"),
        case(normal(1, 4, 5, 8), hostile_flow(1, 4, 5), interpolation="nearest", border="clamp"),
        warping(2, 6, 9, 35, 1, scale=0.3),  # neighbours share their taps
        case(normal(1, 5, 6, 9, 7), hostile_volume_flow(1, 5, 6, 9), border="reflect"),
    )
    more_small_examples = (
        case(normal(1, 4, 5, 2), hostile_flow(1, 4, 5)),
        case(normal(1, 4, 5, 2), normal(1, 4, 5, 2, scale=3).round(), border="reflect"),
        warping(1, 9, 150, 3, scale=3),
        warping(2, 5, 6, 24, border="clamp"),
        warping(1, 3, 4, 67, scale=1),
        warping(1, 4, 5, 2, interpolation="bicubic"),
        warping(1, 4, 5, 2, interpolation="nearest"),
    )
    bad_cases = (
        (case(IMAGE[0], normal(1, 4, 4, 2)), r"image must .* got \[4, 4, 3\]"),
        (case(IMAGE, normal(1, 4, 4, 3)), r"flow must .* got \[1, 4, 4, 3\]"),
        (case(IMAGE, normal(1, 3, 4, 2)), r"flow must .*\[1, 4, 4, 2\], got \[1, 3,"),
        (case(VOLUME, VOLUME[..., :2]), r"flow must .*\[N, D, H, W, 3\].* got \[1, 2, 4, 4, 2\]"),
        (case(np.zeros((1, 4, 4, 3), np.uint8), normal(1, 4, 4, 2)), "image must .* got uint8"),
        (warping(1, 4, 4, 3, border="mirror"), "border must .* got 'mirror'"),
        (warping(1, 4, 4, 3, interpolation="cubic"), "interpolation must .* got 'cubic'"),
        (case(VOLUME, VOLUME, interpolation="bicubic"), "must be bilinear or nearest for a volume"),
    )


class TestSample(OpSuite):
    function, reference, layer = flowops.sample, reference.sample, layers.Sample
    sweep = samplings()
    examples = (
        case(normal(2, 3, 5, 7, 3), normal(2, 4, 3, 3, scale=3) + 2, border="wrap"),
        case(normal(2, 5, 7, 3), normal(2, 4, 3, 2, scale=3) + 2),
        case(normal(1, 9, 8, 3), 4 * hostile_flow(1, 17, 35), border="clamp"),
        case(normal(2, 5, 7, 16), hostile_flow(2, 300), border="clamp"),
        case(normal(2, 5, 7, 1), 2 * hostile_flow(2, 3, 9, 33), interpolation="bicubic"),
        case(normal(2, 5, 7, 3), 2 * hostile_flow(2, 40), interpolation="nearest"),
    )
    more_small_examples = (examples[1],)
    bad_cases = (
        (case(normal(2, 4, 4, 3), normal(2, 5, 3)), r"coords must .* got \[2, 5, 3\]"),
        (case(normal(2, 4, 4, 3), normal(1, 5, 2)), r"coords must .* got \[1, 5, 2\]"),
        (case(normal(2, 4, 4, 3), normal(2)), r"coords must .* got \[2\]"),
        (case(VOLUME, normal(1, 5, 2)), r"coords must .*\[N, \.\.\., 3\].* got \[1, 5, 2\]"),
        (case(normal(1, 2, 2049, 1), np.float16([[[1, 1]]])), "coords.in.float16.cannot.address"),
    )


@pytest.mark.parametrize("kernel", ["warp/colour", "warp/quads"])
@pytest.mark.parametrize("border", BORDERS)
def test_both_cpu_kernels_for_colour_are_right(backend, kernel, border):
    if backend in ("gpu", "cpu") or (backend, kernel) == ("baseline", "warp/colour"):
        pytest.skip("this target has no such kernel")
    image, flow = normal(2, 7, 139, 3), hostile_flow(2, 7, 139)
    with _native.watch_kernels(kernel) as chosen:
        TestBackwardWarp().check(case(image, flow, border=border))
        TestSample().check(case(image, flow + 3, border=border))
    assert kernel in chosen


@pytest.mark.parametrize("kernel", ["warp/stencils", "warp_grad/stencils", "warp_grad/chains"])
@pytest.mark.parametrize("index", [0, 5, 7, 10, 11])
def test_a_kernel_is_right_where_it_is_not_the_first_choice(device, pytestconfig, kernel, index):
    if "chains" in kernel and device == "cpu" and not pytestconfig.getoption("--emulate-cuda"):
        pytest.skip("only a GPU has this kernel")
    with _native.watch_kernels(kernel) as chosen:
        TestBackwardWarp().check(TestBackwardWarp.examples[index])
    assert kernel in chosen


SCIPY_MODES = dict(zip(BORDERS, ["grid-constant", "nearest", "mirror", "grid-wrap"], strict=True))


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("sides", [(5, 7), (1, 2), (3, 4, 5)], ids=str)
def test_borders_are_scipys(backend, border, order, sides):
    image, coords = normal(*sides), normal(200, len(sides), scale=6)
    want = ndimage.map_coordinates(image, coords.T[::-1], order=order, mode=SCIPY_MODES[border])
    options = {"border": border, "interpolation": ["nearest", "bilinear"][order]}
    assert_close(flowops.sample(image[None, ..., None], coords[None], **options)[0, :, 0], want)


def test_bicubic_reproduces_a_quadratic_and_its_slopes(backend):
    def surface(x, y):
        return x * x - 2 * x * y + 3 * y * y

    image = np.float32(surface(*np.meshgrid(np.arange(9), np.arange(8))))[None, ..., None]
    coords = np.float32(np.random.default_rng(0).uniform(1, 6, (1, 50, 2)))
    x, y = coords[..., :1], coords[..., 1:]
    sample = functools.partial(flowops.sample, interpolation="bicubic")
    got = differentiate(sample, [image, coords], tf.ones([1, 50, 1]), [1])
    assert_all_close(got, [surface(x, y), np.concatenate([2 * x - 2 * y, 6 * y - 2 * x], -1)])


def test_nearest_rounds_halves_up(backend):
    x = np.float32([-0.50001, -0.5, np.nextafter(np.float32(0.5), np.float32(0)), 0.5, 1.5, 2.5])
    image = np.float32([1, 2, 3]).reshape(1, 1, 3, 1)
    got = flowops.sample(image, np.stack([x, 0 * x], -1)[None], interpolation="nearest")
    assert got.numpy().ravel().tolist() == [0, 1, 1, 2, 3, 0]


@with_and_without_xla
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int32", "int64"])
def test_labels_keep_every_bit(device, dtype, xla):
    random = np.random.default_rng(0)
    limits = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    labels = random.integers(*limits, (2, 4, 5, 6, 2), dtype, endpoint=True)
    inputs = [labels, np.broadcast_to(np.float32([1.4, -0.5, -0.6]), (2, 4, 5, 6, 3))]
    want = np.zeros_like(labels)
    want[:, 1:, :, :-1] = labels[:, :-1, :, 1:]
    twin = functools.partial(reference.backward_warp, interpolation="nearest")
    layer = layers.BackwardWarp(interpolation="nearest")
    for warp in twin, lambda *x: layer(list(x)):
        got = (trace(warp, inputs, xla=True) if xla else warp)(*inputs)
        np.testing.assert_array_equal(got, want, strict=True)


def test_every_kind_of_sampling_is_portable(tmp_path):
    def function(image, volume):
        flow, labels = 3 * image[..., :2], tf.cast(9 * volume, tf.int32)
        return [
            flowops.backward_warp(image, flow, interpolation="bicubic", border="reflect"),
            flowops.sample(volume, 3 * volume, border="wrap"),
            flowops.backward_warp(labels, volume, interpolation="nearest"),
            addons.dense_image_warp(image, flow),
        ]

    want = function(IMAGE, VOLUME)
    flowops.export_portable(function, tmp_path, [tf.TensorSpec(x.shape) for x in (IMAGE, VOLUME)])
    assert b"FlowOps" not in (tmp_path / "saved_model.pb").read_bytes()
    converted = tf.lite.TFLiteConverter.from_saved_model(str(tmp_path)).convert()
    with pytest.warns(UserWarning, match="deprecated"):
        run = tf.lite.Interpreter(model_content=converted).get_signature_runner("serving_default")
    outputs = run(**dict(zip(sorted(run.get_input_details()), (IMAGE, VOLUME), strict=True)))
    assert_all_close([outputs[f"output_{index}"] for index in range(4)], want)


@pytest.mark.parametrize(("dtype", "limit"), [("bfloat16", 256), ("float16", 2048)])
def test_half_precision_positions_are_refused_past_the_map_that_they_can_address(dtype, limit):
    def calls(width):
        maps = tf.ones([1, 1, width, 1])
        yield lambda: flowops.sample(maps, tf.zeros([1, 1, 2], dtype))
        yield lambda: flowops.CorrelationPyramid(maps, maps, 1, 0)(
            tf.zeros([1, 1, width, 2], dtype)
        )
        box = tf.constant([[0, 0, 0, 1, 1]], dtype)
        yield lambda: flowops.prroi_pool(maps[:, :, : -(-width // 4)], box, 1, 1 / 4)

    for fitting, too_large in zip(calls(limit), calls(limit + 1), strict=True):
        assert fitting().numpy().all()
        with pytest.raises(TypeError, match=f"(coords|rois) in {dtype} cannot .* in float32"):
            too_large()


@with_and_without_xla
@vectors("backward_warp")
def test_unflow_backward_warp_vectors(device, vector, xla):
    check_vector(vector, unflow.backward_warp, ["image", "flow"], xla)


@with_and_without_xla
@vectors("image_warp")
def test_unflow_image_warp_vectors(device, vector, xla):
    check_vector(vector, unflow.image_warp, ["image", "flow"], xla)


@with_and_without_xla
@vectors("dense_image_warp")
def test_addons_vectors(device, vector, xla):
    check_vector(vector, addons.dense_image_warp, ["image", "flow"], xla)


def test_warping_the_second_frame_puts_a_moved_dot_back(device):
    first, second = np.zeros((2, 1, 8, 12, 1), np.float32)
    first[0, 2, 6] = second[0, 5, 10] = 1
    flow = np.broadcast_to(np.float32([4, 3]), (1, 8, 12, 2))
    assert_close(flowops.backward_warp(second, flow), first)
    assert_close(addons.resampler(second, [[[10.0, 5.0], [10.5, 5.0]]]), [[[1.0], [0.5]]])


@pytest.mark.parametrize(
    ("border", "want"),
    [("zero", [0] * 4), ("clamp", [0, 3, 1, 3]), ("reflect", [0] * 4), ("wrap", [0] * 4)],
)
@pytest.mark.parametrize("interpolation", INTERPOLATIONS)
def test_positions_that_are_not_finite(backend, interpolation, border, want):
    image = np.float32([1, 2, 3]).reshape(1, 1, 3, 1)
    coords = np.float32([[[np.nan, 0], [np.inf, 0], [-np.inf, 0], [1e30, -1e30]]])
    output, coords_gradient = differentiate(
        lambda *x: flowops.sample(*x, border=border, interpolation=interpolation),
        [image, coords],
        tf.ones([1, 4, 1]),
        [1],
    )
    assert output.numpy().ravel().tolist() == want
    assert not coords_gradient.numpy().any()


def test_a_nan_pixel_does_not_leak_to_positions_outside(backend):
    image = np.full((1, 2, 2, 3), np.nan, np.float32)
    assert_close(flowops.sample(image, [[[-5.0, 0.0], [0.0, 9.0]]]), np.zeros((1, 2, 3)))


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
def test_a_nan_pixel_does_not_leak_to_the_stencils_beside_it(backend, channels):
    image = normal(1, 12, 60, channels)
    image[0, 4, 30] = np.nan
    inputs = [image, np.full((1, 12, 60, 2), 0.5, np.float32)]
    warp = functools.partial(flowops.backward_warp, interpolation="bicubic")
    reached = np.zeros((1, 12, 60), bool)
    reached[0, 2:6, 28:32] = True
    for result in differentiate(warp, inputs, tf.ones_like(image), [1]):
        np.testing.assert_array_equal(np.isnan(result).any(-1), reached)


def test_zero_flow_is_exact_on_a_wide_bfloat16_image(device):
    image = tf.cast(normal(1, 2, 4096, 1), tf.bfloat16)
    assert_close(flowops.backward_warp(image, tf.zeros([1, 2, 4096, 2], tf.bfloat16)), image, 0)


def test_zero_flow_has_the_right_hand_slope(device):
    image = np.float32([0, 1, 4, 9]).reshape(1, 1, 4, 1)
    inputs = [image, tf.zeros([1, 1, 4, 2])]
    _, slope = differentiate(flowops.backward_warp, inputs, tf.ones_like(image), [1])
    assert slope[0, 0, :, 0].numpy().tolist() == [1, 3, 5, -9]


def test_layer_keeps_a_large_flow_exact_under_mixed_precision(device):
    image = np.zeros((1, 1, 256, 1), np.float32)
    image[0, 0, 201] = 1
    flow = np.broadcast_to(np.float32([200.375, 0]), (1, 1, 256, 2))
    assert float(layers.BackwardWarp(dtype="mixed_bfloat16")([image, flow])[0, 0, 0, 0]) == 0.375


def test_no_points_and_no_pixels(device):
    image = normal(2, 3, 3, 4)
    got = differentiate(flowops.sample, [image, tf.zeros([2, 0, 2])], tf.zeros([2, 0, 4]))
    assert_all_close(got, [np.zeros((2, 0, 4)), 0 * image, np.zeros((2, 0, 2))])
    assert_close(flowops.sample(image[:, :0], normal(2, 5, 2), border="clamp"), np.zeros((2, 5, 4)))


def test_a_batch_filtered_by_value_works_under_xla(device):
    def filtered(image, flow, keep):
        with tf.GradientTape() as tape:
            tape.watch(image)
            output = flowops.backward_warp(
                tf.boolean_mask(image, keep), tf.boolean_mask(flow, keep)
            )
            total = tf.reduce_sum(output**2)
        return output, tf.convert_to_tensor(tape.gradient(total, image))

    inputs = tf.constant(normal(3, 4, 5, 2)), normal(3, 4, 5, 2, seed=1), np.array([1, 0, 1], bool)
    assert_all_close(tf.function(filtered, jit_compile=True)(*inputs), filtered(*inputs))
