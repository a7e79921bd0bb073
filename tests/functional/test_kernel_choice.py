"""Each of an op's CUDA kernels is right wherever it can run, not only where it is the fastest."""

import pytest

from tests.functional import (
    test_correlation,
    test_downsample,
    test_forward_warp,
    test_softsplat,
    test_sparse_conv,
)
from tests.support.harness import case, normal
from tf_flowops import _native

CORRELATION = (
    test_correlation.TestCorrelation(),
    test_correlation.maps(1, 6, 9, 16, max_displacement=2),
)
CONVOLUTION = test_sparse_conv.TestSparseConv(), test_sparse_conv.conv((1, 5, 6, 16), (3, 3), 16)
DENSITY = test_forward_warp.TestForwardWarp(), case(normal(1, 9, 12, 2, scale=0.5))
SPLAT = test_softsplat.TestSoftsplat(), test_softsplat.TestSoftsplat.examples[0]

KERNELS = {
    "correlation/direct": CORRELATION,
    "correlation/sliding": CORRELATION,
    "downsample/teams": (test_downsample.TestDownsample(), case(normal(1, 6, 9, 3), scale=3)),
    "forward_warp/windows": DENSITY,
    "softsplat/sorted_cells": SPLAT,
    "sparse_conv/streamed_weights": CONVOLUTION,
}
ON_TENSOR_CORES = {
    "correlation/row_tiles": CORRELATION,
    "correlation/square_tiles": CORRELATION,
}


@pytest.mark.parametrize("kernel", [*KERNELS, *ON_TENSOR_CORES])
def test_a_forced_kernel_runs_and_is_right(pytestconfig, device, kernel):
    emulated = pytestconfig.getoption("--emulate-cuda")
    if device == "cpu" and not emulated:
        pytest.skip("the CPU has one kernel for each op")
    newest = (
        pytestconfig.getoption("--emulated-arch") if emulated else _native.cuda_architectures[-1]
    )
    if kernel in ON_TENSOR_CORES and newest < 80:
        pytest.skip("this GPU has no tensor cores for float32")
    suite, example = (KERNELS | ON_TENSOR_CORES)[kernel]
    with _native.watch_kernels(force=kernel) as chosen:
        suite.check(example)
    assert kernel in chosen
