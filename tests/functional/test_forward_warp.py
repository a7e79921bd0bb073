import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import tf_flowops as flowops
from tests.support.flows import flow_to_one_point, flows, hostile_flow
from tests.support.harness import (
    OpSuite,
    assert_close,
    case,
    check_vector,
    differentiate,
    normal,
    vectors,
    with_and_without_xla,
)
from tf_flowops import layers, reference
from tf_flowops.compat import unflow


class TestForwardWarp(OpSuite):
    function, reference, layer = flowops.forward_warp, reference.forward_warp, layers.ForwardWarp
    features = ()
    sweep = st.builds(case, flows())
    examples = (
        case(normal(2, 5, 7, 2, scale=2)),
        case(normal(1, 100, 131, 2, scale=30)),  # more scattered than shared memory holds
        case(flow_to_one_point(33, 40, (7, 9))),
        case(flow_to_one_point(9, 40, (-3.8, -3.9))),  # only the faintest tails are in the image
        case(hostile_flow(1, 4, 5)),
    )
    more_small_examples = (examples[-1],)
    bad_cases = (
        (case(normal(4, 4, 2)), r"flow must .* got \[4, 4, 2\]"),
        (case(normal(1, 4, 4, 3)), r"flow must .* got \[1, 4, 4, 3\].* softsplat"),
        (case(normal(1, 4, 4, 2), normal(1, 4, 4, 2)), "only a flow: softsplat"),
    )


@with_and_without_xla
@vectors("forward_warp")
def test_unflow_vectors(device, vector, xla):
    check_vector(vector, unflow.forward_warp, ["flow"], xla)


def test_zero_flow_reads_two_pi(backend):
    density = layers.ForwardWarp()(tf.zeros([1, 9, 9, 2]))[0, ..., 0]
    assert_close([density[4, 4], density[0, 0]], [6.28317, 3.07409])


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e30])
def test_flow_that_is_not_finite_adds_nothing(backend, value):
    flow = np.float32([[[[value, 0], [0, value]]]])
    for result in differentiate(flowops.forward_warp, [flow], tf.ones([1, 1, 2, 1])):
        assert not result.numpy().any()
