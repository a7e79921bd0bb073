import numpy as np
import tensorflow as tf
from hypothesis import strategies as st

import tf_flowops as flowops
from tests.support.harness import (
    OpSuite,
    assert_close,
    case,
    check_vector,
    normal,
    vectors,
    with_and_without_xla,
)
from tf_flowops import layers, reference


def upsampling(batch, height, width, channels, factor, scale=2):
    mask = normal(batch, height, width, 9 * factor**2, scale=scale)
    return case(normal(batch, height, width, channels), mask, factor=factor)


class TestConvexUpsample(OpSuite):
    function, reference = flowops.convex_upsample, reference.convex_upsample
    layer = layers.ConvexUpsample
    features = (1,)
    sweep = st.builds(
        upsampling,
        st.integers(1, 2),
        st.integers(1, 4),
        st.integers(1, 7),
        st.sampled_from([1, 2, 2, 3, 5]),
        st.sampled_from([1, 2, 3, 4, 7, 8]),
        st.sampled_from([1, 30]),
    )
    examples = (upsampling(2, 3, 5, 2, 8), upsampling(1, 4, 3, 3, 7), upsampling(1, 2, 3, 2, 12))
    bad_cases = (
        (case(normal(4, 4, 2), normal(1, 4, 4, 576)), r"flow must .* got \[4, 4, 2\]"),
        (case(normal(1, 4, 4, 2), normal(1, 4, 4, 36)), r"mask must .*576\], got \[1, 4, 4, 36\]"),
        (case(normal(1, 4, 4, 2), normal(1, 4, 3, 576)), r"mask must .* got \[1, 4, 3, 576\]"),
        (case(normal(1, 4, 4, 2), normal(1, 4, 4, 9), factor=0), "factor must .* got 0"),
    )


@with_and_without_xla
@vectors("convex_upsample")
def test_raft_vectors(device, vector, xla):
    def channels_first(*inputs, factor):
        inputs = [tf.transpose(tensor, (0, 2, 3, 1)) for tensor in inputs]
        return tf.transpose(flowops.convex_upsample(*inputs, factor), (0, 3, 1, 2))

    check_vector(vector, channels_first, ["flow", "mask"], xla)


def test_the_gradient_of_a_saturated_mask_keeps_its_precision(backend):
    TestConvexUpsample().check(upsampling(1, 1, 1, 1, 4, scale=30))


def test_neighbours_outside_keep_their_share(backend):
    upsampled = flowops.convex_upsample(tf.fill([1, 3, 3, 1], 9.0), tf.zeros([1, 3, 3, 9]), 1)
    assert_close(upsampled[0, ..., 0], [[4.0, 6, 4], [6, 9, 6], [4, 6, 4]])


def test_extreme_logits_pick_one_neighbour(backend):
    flow = normal(1, 2, 2, 2)
    logits = np.float32([-np.inf, -1e30, -1000, 0, 1000, 0, 0, 0, 0])
    mask = np.tile(logits.repeat(16), (1, 2, 2, 1))
    assert_close(flowops.convex_upsample(flow, mask, 4), 4 * flow.repeat(4, 1).repeat(4, 2))


def test_the_result_has_the_type_of_the_flow(device):
    flow, mask = tf.ones([1, 3, 3, 2], tf.float16), tf.zeros([1, 3, 3, 36])
    upsampled = flowops.convex_upsample(flow, mask, 2)
    assert upsampled.dtype == tf.float16
    assert upsampled[0, 2, 2].numpy().tolist() == [2, 2]
