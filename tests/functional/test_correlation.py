import itertools
from functools import partial

import keras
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
    pairs,
    vectors,
    with_and_without_xla,
)
from tf_flowops import layers, reference
from tf_flowops.compat import addons, sampler, unflow

channel_counts = st.sampled_from([1, 3, 4, 8, 16, 19, 32, 40, 67, 72])


def maps(*shape, **options):
    return case(normal(*shape), normal(*shape, seed=1), **options)


@st.composite
def correlations(draw):
    groups = draw(st.sampled_from([1, 1, 1, 2, 3]))
    options = {
        "max_displacement": draw(st.tuples(st.integers(0, 5), st.integers(0, 11))),
        "displacement_stride": draw(pairs(1, 3)),
        "offset": draw(st.just(0) | pairs(-9, 9)),
        "groups": groups,
    }
    if draw(st.integers(0, 2)) == 2:
        options |= {
            "kernel_size": draw(st.sampled_from([1, 3, (1, 5)])),
            "stride": draw(pairs(1, 3)),
        }
    size = draw(st.integers(1, 2)), draw(st.integers(1, 11)), draw(st.integers(1, 37))
    return maps(*size, groups * draw(channel_counts), **options)


@st.composite
def samplings(draw):
    options = {"patch_size": draw(pairs(1, 6)), "dilation_patch": draw(pairs(1, 3))}
    if draw(st.booleans()):
        options |= {name: draw(pairs(1, 3)) for name in ("kernel_size", "stride", "dilation")}
        options["padding"] = draw(pairs(0, 4))
    return maps(draw(st.integers(1, 2)), *draw(pairs(7, 14)), draw(channel_counts), **options)


class TestCorrelation(OpSuite):
    function, reference, layer = flowops.correlation, reference.correlation, layers.Correlation
    features = (0, 1)
    sweep = correlations()
    examples = (
        maps(2, 5, 7, 8, max_displacement=(1, 2)),
        maps(1, 13, 70, 32),
        maps(1, 9, 11, 136, max_displacement=20, displacement_stride=2),
        maps(1, 3, 41, 67, max_displacement=(0, 12), offset=(0, -12)),
        maps(1, 2, 70, 40, max_displacement=(0, 52), offset=(0, -40)),
        maps(64, 9, 9, 24, max_displacement=(1, 2)),
        maps(32, 5, 9, 7, max_displacement=5),
        maps(1, 6, 9, 48, max_displacement=2, groups=3),
        maps(1, 5, 9, 24, max_displacement=(1, 10), displacement_stride=(1, 2), groups=3),
        maps(2, 4, 7, 6, max_displacement=1, groups=2),
        maps(1, 6, 7, 16, max_displacement=2, kernel_size=(3, 5)),
        maps(2, 11, 6, 8, max_displacement=2, kernel_size=3),
        maps(3, 9, 5, 10, max_displacement=1, kernel_size=3, stride=2, offset=(1, 0), groups=5),
        maps(1, 7, 8, 5, max_displacement=2, kernel_size=3, stride=2),
        maps(1, 9, 9, 8, max_displacement=1, stride=3),
        maps(1, 1, 1, 4, max_displacement=2),
        maps(1, 7, 1, 16, max_displacement=2),
        maps(1, 4, 9, 16, max_displacement=1, offset=(0, 50)),
    )
    bad_cases = (
        (maps(4, 4, 3), r"first must .* got \[4, 4, 3\]"),
        (case(normal(1, 4, 4, 3), normal(1, 4, 5, 3)), r"second must .* got \[1, 4, 5, 3\]"),
        (case(normal(1, 4, 4, 3), np.float16(normal(1, 4, 4, 3))), "second must .* got float16"),
        (maps(1, 4, 4, 3, groups=2), "groups must divide the 3 channels, got 2"),
        (maps(1, 4, 4, 3, stride=0), "stride must .* got 0"),
        (maps(1, 4, 4, 3, kernel_size=2), "kernel_size must be odd, got 2"),
        (maps(1, 4, 4, 3, max_displacement=-1), "max_displacement must .* got -1"),
        (maps(1, 4, 4, 3, max_displacement=1.5), "max_displacement must be an integer, got 1.5"),
        (maps(1, 4, 4, 3, max_displacement=(1, 2, 3)), r"max_displacement must .* got \(1, 2, 3\)"),
        (maps(1, 4, 4, 3, max_displacement=20_000), "output may hold at most 2147483647"),
    )


class TestSpatialCorrelation(OpSuite):
    function, reference = flowops.spatial_correlation, reference.spatial_correlation
    layer = layers.SpatialCorrelation
    features = (0, 1)
    sweep = samplings()
    examples = (
        maps(2, 7, 8, 4, kernel_size=(2, 3), patch_size=(3, 2), stride=2, padding=1, dilation=2),
        maps(1, 9, 18, 16, patch_size=(4, 10), dilation_patch=(2, 1)),
        maps(2, 13, 6, 4, kernel_size=2, patch_size=(4, 3), padding=(4, 0), dilation=(2, 1)),
    )
    bad_cases = (
        (maps(1, 4, 9, 3, kernel_size=5), "kernel_size spans 5 pixels, .* only 4 high"),
        (maps(1, 4, 4, 3, padding=-1), "padding must .* got -1"),
        (maps(1, 4, 4, 3, patch_size=0), "patch_size must .* got 0"),
    )


@with_and_without_xla
@vectors("correlation")
def test_unflow_vectors(device, vector, xla):
    check_vector(vector, unflow.correlation, ["input1", "input2"], xla)


@with_and_without_xla
@vectors("spatial_correlation")
def test_sampler_vectors(device, vector, xla):
    check_vector(vector, sampler.spatial_correlation_sample, ["input1", "input2"], xla)


@with_and_without_xla
@vectors("tfa_correlation_cost")
def test_addons_vectors(device, vector, xla):
    layer = addons.CorrelationCost(**vector["params"])
    check_vector(vector, lambda *inputs, **_: layer(inputs), ["input1", "input2"], xla)


def test_reference_agrees_with_a_plain_loop():
    first, second = normal(6, 7, 4), normal(6, 7, 4, seed=1)
    want = np.zeros((3, 4, 3, 3, 2))
    for y, x, i, j, a, b in itertools.product(*map(range, (3, 4, 3, 3, 3, 3))):
        y1, x1 = 2 * y + a - 1, 2 * x + b - 1
        y2, x2 = y1 + 2 * (i - 1) + 1, x1 + 2 * (j - 1) - 2
        if min(y1, x1, y2, x2) >= 0 and max(y1, y2) < 6 and max(x1, x2) < 7:
            want[y, x, i, j] += (first[y1, x1] * second[y2, x2]).reshape(2, 2).sum(1) / 18
    options = {"displacement_stride": 2, "kernel_size": 3, "stride": 2, "offset": (1, -2)}
    got = reference.correlation(first[None], second[None], 3, groups=2, **options)
    assert_close(got, want.reshape(1, 3, 4, 18))


def test_the_vertical_displacement_is_the_slower_index(device):
    first, second = np.zeros((2, 1, 9, 9, 1), np.float32)
    first[0, 4, 4] = second[0, 5, 1] = 1
    assert np.flatnonzero(flowops.correlation(first, second)[0, 4, 4]).tolist() == [5 * 9 + 1]


def test_correlation_is_the_sampler_flattened_and_averaged(device):
    first, second = maps(1, 6, 7, 5).inputs
    sums = flowops.spatial_correlation(first, second, patch_size=9)
    assert_close(flowops.correlation(first, second, 4), tf.reshape(sums, [1, 6, 7, 81]) / 5)


def test_ones_have_a_mean_of_one(device):
    ones = tf.ones([1, 3, 3, 2])
    assert float(flowops.correlation(ones, ones, 0, kernel_size=3)[0, 1, 1, 0]) == 1


def test_half_precision_sums_do_not_overflow(device):
    features = tf.fill([1, 4, 4, 256], tf.constant(20, tf.float16))
    assert float(flowops.correlation(features, features, 1)[0, 1, 1, 4]) == 400


def test_half_precision_gradients_do_not_overflow_across_a_kernel(device):
    features = np.ones([2, 1, 5, 5, 16], np.float16)
    incoming = tf.fill([1, 5, 5, 1], 36_864.0)
    correlate = partial(flowops.correlation, max_displacement=0, kernel_size=3)
    _, gradient, _ = differentiate(correlate, features, incoming)
    assert float(gradient[0, 2, 2, 0]) == 36_864 / 16


def test_long_sums_of_one_sign_keep_float32_accuracy(device):
    example = maps(1, 4, 12, 1024, max_displacement=(1, 6))
    TestCorrelation().check(case(*(1 + np.abs(x) for x in example.inputs), **example.options))


def test_nan_reaches_only_the_costs_that_read_it(backend):
    first, second = maps(1, 6, 21, 16).inputs
    second[0, 2, 0, 5] = np.nan
    want = np.isnan(reference.correlation(first, second, 2))
    np.testing.assert_array_equal(np.isnan(flowops.correlation(first, second, 2)), want)


def test_unflow_refuses_a_pad_that_leaves_no_output():
    features = tf.zeros([1, 2, 5, 5])
    with pytest.raises(tf.errors.InvalidArgumentError, match="only -3 high"):
        unflow.correlation(features, features, max_displacement=4, pad=0)


def test_compat_layers_declare_their_shapes_and_reload(tmp_path):
    inputs = [keras.Input((3, 9, 10)), keras.Input((3, 9, 10))]
    outputs = [
        sampler.SpatialCorrelationSampler(1, (3, 5), 2)(*inputs),
        addons.CorrelationCost(1, 2, 2, 1, 2, "channels_first")(inputs),
    ]
    assert [output.shape for output in outputs] == [(None, 3, 5, 5, 5), (None, 25, 5, 5)]
    model = keras.Model(inputs, outputs)
    model.save(tmp_path / "model.keras")
    arrays = maps(2, 3, 9, 10).inputs
    reloaded = keras.saving.load_model(tmp_path / "model.keras")(arrays)
    for got, want in zip(reloaded, model(arrays), strict=True):
        assert_close(got, want)
