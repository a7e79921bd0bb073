"""The paths of the CPU kernels that only large tensors reach."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import tf_flowops as flowops
from tests.functional import test_deform_conv, test_downsample, test_warp
from tests.support.harness import assert_all_close, case, differentiate, normal


@pytest.fixture(autouse=True)
def only_cpu_kernels(backend, pytestconfig):
    if backend == "gpu" or pytestconfig.getoption("--emulate-cuda"):
        pytest.skip("these paths are the CPU's")


@pytest.mark.parametrize("shape", [(4, 521, 523, 3), (4, 129, 131, 32)], ids=str)
@pytest.mark.parametrize("op", ["backward_warp", "softsplat"])
def test_a_batch_has_the_same_bits_as_its_images_alone(op, shape):
    """Only the batch's outputs are streamed, and only a single image is cut into several bands."""
    function, inputs = flowops.backward_warp, [normal(*shape), normal(*shape[:3], 2, scale=3)]
    if op == "softsplat":
        function = partial(flowops.softsplat, mode="softmax")
        inputs.append(normal(*shape[:3], 1))
    incoming = normal(*shape, seed=1)
    together = differentiate(function, inputs, incoming)
    for image in (slice(0, 1), slice(3, 4)):
        alone = differentiate(function, [array[image] for array in inputs], incoming[image])
        for got, want in zip(together, alone, strict=True):
            np.testing.assert_array_equal(got[image], want)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2, 3, 75, 150, 1), {}),  # whole slabs and a part of one, with two runs in a row
        ((1, 4, 37, 21, 3), {"interpolation": "nearest", "border": "wrap"}),
        ((1, 35, 150, 1), {"interpolation": "bicubic", "border": "reflect"}),
        ((1, 257, 259, 32), {"interpolation": "bicubic"}),  # streamed
    ],
    ids=str,
)
def test_stencils_of_many_runs(shape, options):
    test_warp.TestBackwardWarp().check(test_warp.warping(*shape, **options))


@pytest.mark.parametrize(
    ("shape", "offset_groups"), [((3, 20, 23, 112), 7), ((1, 90, 91, 16), 16)], ids=str
)
def test_deformable_convolution_in_batches_with_many_offset_groups(shape, offset_groups):
    """The first has a batch that ends within an image. The second streams the offsets' gradient."""
    example = test_deform_conv.deformed(shape, (3, 3), 5, offset_groups, padding="same")
    test_deform_conv.TestDeformConv().check(example)


def test_downsampling_of_long_rows():
    test_downsample.TestDownsample().check(case(normal(2, 10, 15, 83), scale=5))


@pytest.mark.parametrize("stride", [1, 2])
def test_a_kernel_averages_the_pointwise_costs_across_slabs(stride):
    def pooled(first, second):
        costs = tf.pad(flowops.correlation(first, second), [(0, 0), (1, 1), (1, 1), (0, 0)])
        return tf.nn.avg_pool2d(costs, 3, stride, "VALID")

    inputs = [normal(1, 150, 400, 2, seed=seed) for seed in (0, 1)]
    incoming = normal(1, 150 // stride, 400 // stride, 81)
    got = differentiate(
        partial(flowops.correlation, kernel_size=3, stride=stride), inputs, incoming
    )
    assert_all_close(got, differentiate(pooled, inputs, incoming))
