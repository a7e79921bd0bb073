"""For every op, cases in which many threads of a GPU, or of a CPU, want to add to the same sums.

`python -m tests.functional.contended` prints a digest of each case's results on the CPU.
"""

import hashlib

import numpy as np
import tensorflow as tf

from tests.functional import (
    test_convex_upsample,
    test_correlation,
    test_deform_conv,
    test_downsample,
    test_forward_warp,
    test_lookup,
    test_prroi_pool,
    test_softsplat,
    test_sparse_conv,
    test_warp,
)
from tests.support.flows import flow_to_one_point
from tests.support.harness import case, differentiate, normal


def converging(height, width):
    """The upper half lands within a pixel or so of one point, and the lower half thins out."""
    spread = np.maximum(np.linspace(-8, 8, height, dtype=np.float32), 0.3)[:, None, None]
    return flow_to_one_point(height, width, (9.5, 7.5)) + spread * normal(2, height, width, 2)


FLOW = converging(96, 128)
SMALL_FLOW = converging(24, 40)
COORDS = SMALL_FLOW + test_lookup.grid(2, 24, 40)
WARP, SPLAT = test_warp.TestBackwardWarp(), test_softsplat.TestSoftsplat()
CORRELATION = test_correlation.TestCorrelation()

CASES = {
    "warp of colour": (WARP, case(normal(2, 96, 128, 3), FLOW)),
    "warp of features": (WARP, case(normal(2, 24, 40, 40), 2 * SMALL_FLOW, border="clamp")),
    "bicubic warp": (WARP, case(normal(2, 24, 40, 3), SMALL_FLOW, interpolation="bicubic")),
    "warp of a volume": (WARP, test_warp.warping(1, 9, 40, 50, 1)),
    "sample": (test_warp.TestSample(), case(normal(2, 20, 30, 19), COORDS)),
    "softmax splat": (SPLAT, test_softsplat.splat_case(FLOW, 3, "softmax")),
    "linear splat": (SPLAT, test_softsplat.splat_case(SMALL_FLOW, 40, "linear")),
    "forward warp": (test_forward_warp.TestForwardWarp(), case(converging(48, 64))),
    "correlation": (CORRELATION, test_correlation.maps(2, 16, 40, 32, max_displacement=2)),
    "spatial correlation": (
        test_correlation.TestSpatialCorrelation(),
        test_correlation.maps(2, 24, 40, 8, kernel_size=3, patch_size=3, stride=2),
    ),
    "lookup": (
        test_lookup.TestLookup(),
        case(normal(2, 24, 40, 16), normal(2, 24, 40, 16, seed=1), COORDS, levels=2, radius=2),
    ),
    "prroi pool": (
        test_prroi_pool.TestPrRoIPool(),
        case(normal(2, 12, 16, 40), test_prroi_pool.boxes(100, 2, 12, 16), output_size=3),
    ),
    "convex upsample": (
        test_convex_upsample.TestConvexUpsample(),
        test_convex_upsample.upsampling(2, 12, 16, 2, 8),
    ),
    "deformable convolution": (
        test_deform_conv.TestDeformConv(),
        test_deform_conv.following(SMALL_FLOW, channels=24, offset_groups=2),
    ),
    "downsample": (test_downsample.TestDownsample(), case(normal(2, 96, 128, 8), scale=4)),
    "sparse convolution": (
        test_sparse_conv.TestSparseConv(),
        test_sparse_conv.conv((4, 24, 40, 16), (3, 3), 16, padding="same"),
    ),
}


def digest(tensors):
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()


if __name__ == "__main__":
    with tf.device("/CPU:0"):
        for name, (suite, example) in CASES.items():
            function = suite.bind(example)
            incoming = normal(*function(*example.inputs).shape)
            print(name, digest(differentiate(function, example.inputs, incoming)))
