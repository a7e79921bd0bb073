import inspect

import numpy as np
import pytest
import tensorflow as tf

from tests.support.harness import assert_close, normal
from tf_flowops import compat
from tf_flowops.compat import addons, escoin, prroi, pytorch, sampler, softsplat, unflow

IMAGE, FLOW = normal(1, 4, 4, 2), normal(1, 4, 4, 2, seed=1)
PLANES, PLANAR_FLOW = normal(1, 2, 4, 4), normal(1, 2, 4, 4, seed=1)

# Each function's float tensors, and its other arguments.
CALLS = {
    addons.dense_image_warp: ([IMAGE, FLOW], []),
    addons.interpolate_bilinear: ([IMAGE, FLOW[:, 0] + 2], []),
    addons.resampler: ([IMAGE, FLOW], []),
    addons.rotate: ([IMAGE], [0.3, "bilinear"]),
    addons.sparse_image_warp: ([IMAGE, FLOW[:, 0], FLOW[:, 1]], []),
    addons.transform: ([IMAGE], [[1, 0.1, 0, 0, 1, 0.5, 0, 0.01], "bilinear"]),
    addons.translate: ([IMAGE], [[0.5, 1]]),
    escoin.padding_input_alignment: ([PLANES], [1]),
    escoin.sparse_conv: ([PLANES], [[0, 2], [0, 1], [0.5, 2.0], 1]),
    prroi.prroi_pool2d: ([PLANES, np.float32([[0, 0.3, 0.6, 2.1, 2.9]])], [2, 2, 1.0]),
    pytorch.deform_conv2d: ([PLANES, PLANAR_FLOW, normal(3, 2, 1, 1)], []),
    pytorch.grid_sample: ([PLANES, FLOW], []),
    sampler.spatial_correlation_sample: ([PLANES, PLANAR_FLOW], [1, 3]),
    softsplat.FunctionSoftsplat: ([PLANES, PLANAR_FLOW], [None, "average"]),
    softsplat.softsplat: ([PLANES, PLANAR_FLOW, PLANES[:, :1]], ["soft"]),
    unflow.backward_warp: ([IMAGE, FLOW], []),
    unflow.correlation: ([PLANES, PLANAR_FLOW], []),
    unflow.downsample: ([IMAGE], []),
    unflow.forward_warp: ([FLOW], []),
    unflow.image_warp: ([IMAGE, FLOW], []),
}
every_function = pytest.mark.parametrize("function", CALLS, ids=lambda function: function.__name__)


def test_every_function_has_a_call():
    modules = [getattr(compat, name) for name in compat.__all__]
    functions = {
        value
        for module in modules
        for name, value in vars(module).items()
        if getattr(value, "__module__", "") == module.__name__
        and not (name.startswith("_") or inspect.isclass(value))
    }
    assert functions == {*CALLS, escoin.kernel_stretch}  # which takes only integers


@every_function
def test_float64_is_computed_in_float64(function):
    tensors, rest = CALLS[function]
    first, *others = map(np.float64, tensors)

    def call(*arguments):
        return tf.nest.flatten(function(*arguments, *rest))[0]

    output = call(first, *others)
    assert output.dtype == tf.float64
    assert_close(output, call(*tensors))
    change = np.abs(call(first * (1 + 1e-10), *others) - output).max()
    assert 0 < change < 1e-8


@every_function
def test_name_is_the_scope_of_its_ops(function):
    tensors, rest = CALLS[function]
    call = getattr(function, "python_function", function)
    with tf.Graph().as_default():
        assert tf.nest.flatten(call(*tensors, *rest, name="chosen"))[0].name.startswith("chosen/")
