"""Each of an op's CUDA kernels is right wherever it can run, not only where it is the fastest."""

import pytest

from tests.functional import (
    test_correlation,
    test_deform_conv,
    test_downsample,
    test_lookup,
    test_prroi_pool,
    test_softsplat,
    test_sparse_conv,
)
from tests.support.harness import case, normal
from tf_flowops import _native

CORRELATION = (
    test_correlation.TestCorrelation(),
    test_correlation.maps(1, 6, 9, 16, max_displacement=2),
)
CONVOLUTION = test_sparse_conv.TestSparseConv(), test_sparse_conv.conv((1, 5, 6, 32), (3, 3), 32)
THIN = CONVOLUTION[0], test_sparse_conv.conv((2, 6, 43, 72), (3, 2), 68, 0.2, padding=1, relu=True)
LOOKUP = test_lookup.TestLookup(), test_lookup.TestLookup.examples[1]
POOLING = test_prroi_pool.TestPrRoIPool(), test_prroi_pool.TestPrRoIPool.examples[2]
SPLAT = test_softsplat.TestSoftsplat(), test_softsplat.TestSoftsplat.examples[0]

DEFORMED = (
    test_deform_conv.TestDeformConv(),
    test_deform_conv.deformed((2, 5, 9, 12), (3, 2), 132, 2),
)

# Each with the architectures that have it.
ALL, FROM_AMPERE, HOPPER = range(1000), range(80, 1000), [90]
KERNELS = {
    "correlation/direct": (CORRELATION, ALL),
    "correlation/row_tiles": (CORRELATION, FROM_AMPERE),
    "correlation/sliding": (CORRELATION, ALL),
    "correlation/square_tiles": (CORRELATION, FROM_AMPERE),
    "deform_conv/warp_groups": (DEFORMED, HOPPER),
    "deform_conv/warps": (DEFORMED, ALL),
    "downsample/teams": (
        (test_downsample.TestDownsample(), case(normal(1, 6, 9, 3), scale=3)),
        ALL,
    ),
    "lookup/own_patches": (LOOKUP, ALL),
    "lookup/shared_patches": (LOOKUP, ALL),
    "prroi_pool/packs": (POOLING, ALL),
    "prroi_pool/single_channels": (POOLING, ALL),
    "softsplat/sorted_cells": (SPLAT, ALL),
    "softsplat/tiles": (SPLAT, ALL),
    "sparse_conv/dense_products": (CONVOLUTION, HOPPER),
    "sparse_conv/staged_rows": (THIN, HOPPER),
    "sparse_conv/streamed_weights": (CONVOLUTION, ALL),
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_forced_kernel_runs_and_is_right(pytestconfig, device, kernel):
    (suite, example), architectures = KERNELS[kernel]
    built_for = _native.cuda_architectures if device == "gpu" else []
    if pytestconfig.getoption("--emulate-cuda"):
        built_for = [pytestconfig.getoption("--emulated-arch")]
    if not built_for or not all(each in architectures for each in built_for):
        pytest.skip("this device does not have that kernel")
    with _native.watch_kernels(force=kernel) as chosen:
        suite.check(example)
    assert kernel in chosen
