import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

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
    vectors,
    with_and_without_xla,
)
from tf_flowops import layers, reference
from tf_flowops.compat import addons, unflow

borders = st.sampled_from(["zero", "clamp"])
image_shapes = st.tuples(
    st.integers(1, 3),
    st.integers(1, 12),
    st.sampled_from([1, 2, 7, 20, 131]),
    st.sampled_from([1, 2, 3, 4, 5, 8, 16, 19, 40, 67]),
)


@st.composite
def warps(draw):
    shape = draw(image_shapes)
    flow = normal(*shape[:3], 2, scale=draw(st.sampled_from([0.5, 3, 30])))
    return case(normal(*shape), flow.round() if draw(st.booleans()) else flow, border=draw(borders))


@st.composite
def samplings(draw):
    shape = draw(image_shapes)
    points = draw(st.lists(st.sampled_from([1, 3, 14]), max_size=3))
    coords = normal(shape[0], *points, 2, scale=0.5) + 0.5
    return case(normal(*shape), coords * np.float32([shape[2], shape[1]]), border=draw(borders))


class TestBackwardWarp(OpSuite):
    function, reference, layer = flowops.backward_warp, reference.backward_warp, layers.BackwardWarp
    sweep = warps()
    examples = (
        case(normal(2, 5, 7, 3), normal(2, 5, 7, 2, scale=2), border="clamp"),
        case(normal(1, 40, 140, 24), normal(1, 40, 140, 2, scale=6)),
        case(normal(2, 40, 70, 3), normal(2, 40, 70, 2, scale=3)),  # one tile spans both images
        case(normal(1, 70, 80, 2), normal(1, 70, 80, 2, scale=40)),  # too scattered for a patch
        case(normal(1, 3, 4, 299), normal(1, 3, 4, 2)),
        case(normal(1, 4, 5, 8), hostile_flow(1, 4, 5)),
        case(normal(1, 4, 5, 2), hostile_flow(1, 4, 5), border="clamp"),
    )
    bad_cases = (
        (case(normal(4, 4, 3), normal(1, 4, 4, 2)), r"image must .* got \[4, 4, 3\]"),
        (case(normal(1, 4, 4, 3), normal(1, 4, 4, 3)), r"flow must .* got \[1, 4, 4, 3\]"),
        (case(normal(1, 4, 4, 3), normal(1, 3, 4, 2)), r"flow must .*\[1, 4, 4, 2\], got \[1, 3,"),
        (case(np.zeros((1, 4, 4, 3), np.uint8), normal(1, 4, 4, 2)), "image must .* got uint8"),
        (case(normal(1, 4, 4, 3), normal(1, 4, 4, 2), border="wrap"), "border must .* got 'wrap'"),
    )


class TestSample(OpSuite):
    function, reference, layer = flowops.sample, reference.sample, layers.Sample
    sweep = samplings()
    examples = (
        case(normal(2, 5, 7, 3), normal(2, 4, 3, 2, scale=3) + 2),
        case(normal(1, 9, 8, 3), 4 * hostile_flow(1, 17, 35), border="clamp"),
        case(normal(2, 5, 7, 16), hostile_flow(2, 300), border="clamp"),
    )
    bad_cases = (
        (case(normal(2, 4, 4, 3), normal(2, 5, 3)), r"coords must .* got \[2, 5, 3\]"),
        (case(normal(2, 4, 4, 3), normal(1, 5, 2)), r"coords must .* got \[1, 5, 2\]"),
        (case(normal(2, 4, 4, 3), normal(2)), r"coords must .* got \[2\]"),
    )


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


@pytest.mark.parametrize(("border", "want"), [("zero", [0, 0, 0, 0]), ("clamp", [0, 3, 1, 3])])
def test_positions_that_are_not_finite(backend, border, want):
    image = np.float32([1, 2, 3]).reshape(1, 1, 3, 1)
    coords = np.float32([[[np.nan, 0], [np.inf, 0], [-np.inf, 0], [1e30, -1e30]]])
    output, coords_gradient = differentiate(
        lambda *x: flowops.sample(*x, border=border), [image, coords], tf.ones([1, 4, 1]), [1]
    )
    assert output.numpy().ravel().tolist() == want
    assert not coords_gradient.numpy().any()


def test_a_nan_pixel_does_not_leak_to_positions_outside(backend):
    image = np.full((1, 2, 2, 3), np.nan, np.float32)
    assert_close(flowops.sample(image, [[[-5.0, 0.0], [0.0, 9.0]]]), np.zeros((1, 2, 3)))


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
