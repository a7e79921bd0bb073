"""The lookup and the convolutions follow TensorFlow's TF32 switch, which other tests leave off."""

import numpy as np
import pytest
import tensorflow as tf

import tf_flowops as flowops
from tests.functional.test_deform_conv import TestDeformConv as Deformed
from tests.functional.test_deform_conv import deformed
from tests.functional.test_lookup import MANY_READS, ManyReads, grid, lookup, maps_and_coords
from tests.functional.test_lookup import TestLookup as Lookup
from tests.functional.test_sparse_conv import TestSparseConv as Sparse
from tests.functional.test_sparse_conv import conv, sparse
from tests.support.harness import (
    HALF_TOLERANCES,
    assert_all_close,
    case,
    differentiate,
    normal,
    trace,
    with_and_without_xla,
)
from tf_flowops import _native

TOLERANCES = {"float32": HALF_TOLERANCES["float16"], **HALF_TOLERANCES}  # TF32 has as many bits
PRODUCTS = "sparse_conv/dense_products"
# A suite, a case and the kernel to force. Between them they have panels of each width.
CASES = {
    "lookup": (Lookup(), case(*maps_and_coords(1, 9, 11, 30), levels=2), ""),
    "deep lookup": (Lookup(), case(*maps_and_coords(1, 9, 11, 150), levels=2, radius=2), ""),
    "merged lookups": (ManyReads(), MANY_READS[1], "lookup/merged_reads"),
    "sparse": (Sparse(), conv((1, 7, 6, 67), (3, 2), 35, strides=(2, 1), padding=1), PRODUCTS),
    "wide sparse": (Sparse(), conv((1, 5, 6, 40), (2, 2), 136), PRODUCTS),
    "deformed, odd": (Deformed(), deformed((1, 5, 7, 12), (2, 2), 7), ""),
    "deformed, narrow": (Deformed(), deformed((1, 5, 7, 36), (3, 3), 8), ""),
    "deformed": (Deformed(), deformed((1, 5, 7, 12), (2, 2), 68, 2), ""),
    "in place": (Deformed(), deformed((2, 4, 5, 64), (3, 3), 68, padding="same", spread=3), ""),
    "in place, wide": (Deformed(), deformed((1, 5, 7, 32), (2, 1), 132, tensors=3), ""),
    "deformed, wide": (Deformed(), deformed((1, 5, 7, 12), (2, 2), 132), ""),
}
del Deformed, Lookup, Sparse


@pytest.fixture
def on_hopper(pytestconfig, device):
    emulated = pytestconfig.getoption("--emulate-cuda")
    built_for = _native.cuda_architectures if device == "gpu" else ()
    if built_for != (90,) and not (emulated and pytestconfig.getoption("--emulated-arch") == 90):
        pytest.skip("only Hopper has tensor cores for all of these")


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", CASES)
def test_single_products_are_as_exact_as_their_type(pytestconfig, device, tf32, name, dtype):
    if device == "cpu" and not pytestconfig.getoption("--emulate-cuda"):
        pytest.skip("a CPU has no TF32")
    suite, example, kernel = CASES[name]
    incoming, want = suite.expected(example, dtype)
    inputs = suite.typed(example, dtype)
    with _native.watch_kernels(force=kernel):
        got = trace(lambda *x: differentiate(suite.bind(example), x, incoming), inputs)(*inputs)
    assert_all_close(got, want, TOLERANCES[dtype], may_cancel=True)


def copying_by_lookup(values):
    queries = np.float32(np.arange(64) == 0) * np.full(values.shape, 8, np.float32)
    return lookup(queries, values, grid(*values.shape[:3]), levels=1, radius=0)


def copying_by_sparse_conv(values):
    with tf.init_scope():
        kernel = flowops.SparseKernel.from_dense(tf.eye(64, batch_shape=[1, 1]))
    return flowops.sparse_conv2d(values, kernel)


def copying_by_deform_conv(values):
    offsets = tf.zeros([*values.shape[:3], 2])
    return flowops.deform_conv2d(values, offsets, tf.eye(64, batch_shape=[1, 1]))


@with_and_without_xla
@pytest.mark.parametrize(
    "copy", [copying_by_lookup, copying_by_sparse_conv, copying_by_deform_conv]
)
def test_the_switch_is_read_as_an_op_runs_or_compiles(request, on_hopper, copy, xla):
    """TF32 has no bit for 2^-13, and rounds 2^-11 + 2^-13 up."""
    values = tf.fill([1, 2, 2, 64], 1 + 2**-11 + 2**-13)
    with _native.watch_kernels(force=PRODUCTS):
        assert np.all(trace(copy, [values], xla=xla)(values) == values[0, 0, 0, 0])
        request.getfixturevalue("tf32")
        assert np.all(trace(copy, [values], xla=xla)(values) == 1 + 2**-10)


@pytest.mark.parametrize("dtype", TOLERANCES)
def test_a_nan_passes_only_through_stored_weights(on_hopper, tf32, dtype):
    kernel, image = sparse((1, 1, 32, 32), 0.3), normal(1, 2, 2, 32)
    clean = tf.cast(image, dtype)
    image[0, 1, 1, 5] = np.nan
    with _native.watch_kernels(force=PRODUCTS):
        want, got = (flowops.sparse_conv2d(x, kernel) for x in (clean, tf.cast(image, dtype)))
    spoilt = np.isnan(np.float32(got))
    assert np.array_equal(spoilt[0, 1, 1], kernel.to_dense()[0, 0, 5] != 0)
    assert_all_close([got[~spoilt]], [want[~spoilt]], TOLERANCES[dtype])
