import numpy as np
import pytest
import tensorflow as tf
from hypothesis import strategies as st

import tf_flowops as flowops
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


@st.composite
def downsamplings(draw):
    scale = draw(st.integers(1, 5))
    batch, rows, columns = (draw(st.integers(1, most)) for most in (3, 4, 19))
    channels = draw(st.sampled_from([1, 2, 3, 4, 5, 8, 19, 40]))
    return case(normal(batch, rows * scale, columns * scale, channels), scale=scale)


class TestDownsample(OpSuite):
    function, reference, layer = flowops.downsample, reference.downsample, layers.Downsample
    sweep = downsamplings()
    examples = (
        case(normal(2, 6, 9, 3), scale=3),
        case(normal(2, 100, 200, 3)),
        case(normal(1, 8, 12, 24), scale=4),
        case(normal(2, 18, 27, 8), scale=9),
    )
    bad_cases = (
        (case(normal(4, 4, 3)), r"image must .* got \[4, 4, 3\]"),
        (case(normal(1, 6, 8, 3), scale=4), r"multiples of scale 4, got \[1, 6, 8, 3\]"),
        (case(normal(1, 4, 4, 3), scale=0), "scale must .* got 0"),
        (case(np.zeros((1, 4, 4, 3), np.uint8)), "image must .* got uint8"),
    )


@with_and_without_xla
@vectors("downsample")
def test_unflow_vectors(device, vector, xla):
    check_vector(vector, unflow.downsample, ["image"], xla)


@pytest.mark.parametrize("channels", [3, 8])
def test_every_scale_gives_the_block_means(device, channels):
    for scale in [*range(1, 26), 32, 70]:
        image = normal(2, 3 * scale, 5 * scale, channels)
        blocks = np.reshape(image, (2, 3, scale, 5, scale, channels))
        assert_close(flowops.downsample(image, scale), blocks.mean((2, 4), np.float64))


def test_flow_is_not_rescaled(device):
    flow = np.broadcast_to(np.float32([8, 4]), (1, 4, 4, 2))
    assert_close(layers.Downsample(4)(flow), [[[[8.0, 4.0]]]])


def test_a_large_block_of_float16_does_not_overflow(device):
    image = tf.fill([1, 64, 64, 1], tf.constant(1000, tf.float16))
    assert_close(flowops.downsample(image, 64), [[[[1000.0]]]], 0)


def test_second_derivative(device):
    def slope(image):
        return differentiate(lambda x: flowops.downsample(x) ** 2, [image], tf.ones([1, 1, 1, 1]))[
            1
        ]

    ones = tf.ones([1, 2, 2, 1])
    assert_close(differentiate(slope, [normal(1, 2, 2, 1)], ones)[1], ones / 2)
