"""TensorFlow's transformations, in the combinations that the harness leaves out."""

from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import forwardprop

import tf_flowops as flowops
from tests.functional.raw_calls import OPS
from tests.support.harness import (
    along,
    assert_all_close,
    assert_close,
    differentiate,
    differentiate_twice,
    normal,
    op_types,
    trace,
    unknown_sizes,
    with_and_without_xla,
)
from tf_flowops import _native, layers, reference
from tf_flowops._native.tf_internals import pfor

IMAGE, FLOW = normal(1, 4, 5, 3), normal(1, 4, 5, 2)
MAPS = [IMAGE, normal(1, 4, 5, 3, seed=1)]
LOOKUP = [*MAPS, FLOW + 2]


def penalised(function):
    """A gradient penalty on `function`, as a function of the same inputs."""

    def penalty(*inputs):
        slopes = differentiate(lambda *x: tf.reduce_sum(tf.sin(function(*x))), inputs, 1.0)[1:]
        return sum(map(tf.nn.l2_loss, slopes))

    return penalty


def exactly(function, inputs):
    with tf.device("/CPU:0"):
        return function(*(tf.constant(np.float64(array)) for array in inputs))


def refining(module, first, second, coords, reads=3):
    """As RAFT does, but with a gradient through the coordinates too."""
    pyramid = module.CorrelationPyramid(first, second, levels=2, radius=1)
    for _ in range(reads):
        coords += 0.3 * tf.tanh(pyramid(coords)[..., 8:10])
    return coords


@pytest.mark.parametrize("kernel", ["lookup/merged_reads", "lookup/volume"])
def test_a_gradient_penalty_through_many_reads_of_a_pyramid(device, kernel):
    ours, plain = (
        lambda *x, module=module: differentiate(penalised(partial(refining, module)), x, 1.0)
        for module in (flowops, reference)
    )
    with _native.watch_kernels(force=kernel):
        got = trace(ours, list(map(tf.constant, LOOKUP)))(*LOOKUP)
    assert_all_close(got, exactly(plain, LOOKUP))


@with_and_without_xla
def test_a_gradient_penalty_through_a_loop(device, xla):
    def looped(image, flow):
        for_two = partial(tf.while_loop, lambda _: True, maximum_iterations=2)
        return for_two(lambda image: [flowops.backward_warp(image, flow)], [image])[0]

    def unrolled(image, flow):
        return reference.backward_warp(reference.backward_warp(image, flow), flow)

    inputs = [tf.constant(IMAGE), tf.constant(FLOW)]
    got = trace(lambda *x: differentiate(penalised(looped), x, 1.0), inputs, xla=xla)(*inputs)
    assert_all_close(got, differentiate(penalised(unrolled), inputs, 1.0))


def test_third_derivatives_of_the_warp(device):
    ours, plain = (
        differentiate(penalised(penalised(module.backward_warp)), [IMAGE / 4, FLOW], 1.0)
        for module in (flowops, reference)
    )
    assert_all_close(ours, plain)


def test_the_warp_s_second_derivatives_repeat_under_op_determinism(device, op_determinism):
    inputs = [tf.constant(IMAGE), tf.constant(FLOW)]
    ours = trace(lambda *x: differentiate(penalised(flowops.backward_warp), x, 1.0), inputs)
    assert "FlowOpsWarpGradGrad" not in op_types(ours)  # which adds by atomics
    assert_all_close(ours(*inputs), exactly(ours.python_function, [IMAGE, FLOW]))


@pytest.mark.parametrize("options", [{"border": "wrap"}, {"interpolation": "bicubic"}])
def test_a_tangent_has_a_gradient(device, options):
    warp, directions = partial(flowops.backward_warp, **options), [IMAGE[:, ::-1], FLOW[:, ::-1]]
    got = differentiate(lambda *x: along(warp, x, directions)[1][0], [IMAGE, FLOW], MAPS[1])
    assert_all_close(got, differentiate_twice(warp, [IMAGE, FLOW], MAPS[1], directions))


def test_forward_mode_after_tensorflow_has_relaxed_the_shapes(device, monkeypatch):
    """After 32 shapes it traces an op's tangent for several, and so for images and volumes."""
    monkeypatch.setattr(forwardprop, "_TRACE_COUNT_LIMIT", 0)
    warp = partial(flowops.backward_warp, border="reflect")
    for function, inputs in [
        (warp, [IMAGE, FLOW]),
        (warp, [normal(1, 2, 3, 3, 1), normal(1, 2, 3, 3, 3)]),
        (warp, [IMAGE[:, 1:], FLOW[:, 1:]]),
        (partial(refining, flowops, reads=1), LOOKUP),
    ]:
        incoming, directions = function(*inputs), [x[..., ::-1] for x in inputs]
        both = partial(differentiate, function, incoming=incoming)
        _, got = along(lambda *x, both=both: both(x), inputs, directions)
        assert_all_close(got, differentiate_twice(function, inputs, incoming, directions))


def test_every_op_can_be_vectorized():
    missing = {op for op in OPS if f"FlowOps{op}" not in pfor._pfor_converter_registry}
    assert missing == {"RenderWorlds"}


def test_a_jacobian_and_a_hessian_need_no_loop(device):
    def derivatives(module, flow):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(flow)
            warped = module.backward_warp(IMAGE, flow)
            slope = tape.gradient(warped, flow, warped)
        return [tape.jacobian(result, flow) for result in (warped, slope)]

    ours = trace(partial(derivatives, flowops), [tf.constant(FLOW)])
    assert_all_close(ours(FLOW), derivatives(reference, tf.constant(FLOW)))
    assert not {"While", "StatelessWhile"} & op_types(ours)


def test_mapped_boxes_keep_to_their_own_features(device):
    features, rois = normal(3, 2, 4, 4, 1), np.float32([[1, 0, 0, 2, 3], [-1, 0, 0, 2, 3]])
    pool = partial(flowops.prroi_pool, rois=rois, output_size=1)
    assert_close(tf.vectorized_map(pool, tf.constant(features)), list(map(pool, features)))
    rois[1, 0] = 2
    with tf.device("/CPU:0"), pytest.raises(tf.errors.InvalidArgumentError, match="batch"):
        tf.vectorized_map(pool, tf.constant(features))


def test_a_sparse_kernel_s_dense_form_has_a_jacobian(device):
    kernel = flowops.SparseKernel([1.0, 2.0, 3.0], [0, 2, 3], [0, 3, 1], (1, 2, 2, 2))
    with tf.GradientTape() as tape:
        tape.watch(kernel.values)
        dense = kernel.to_dense()
    each = tf.vectorized_map(lambda values: kernel.with_values(values).to_dense(), tf.eye(3))
    assert_close(tape.jacobian(dense, kernel.values), np.moveaxis(each, 0, -1))
    assert_close(np.tensordot([1, 2, 3], each, 1), dense)


@pytest.mark.parametrize("mode", ["eager", "graph", "xla"])
@pytest.mark.parametrize("recomputed", [tf.recompute_grad, keras.remat])
def test_a_recomputed_block_must_be_given_its_pyramid(recomputed, mode):
    def gradients(read):
        def run(first, second, coords):
            return read(flowops.CorrelationPyramid(first, second, 2, 1), coords)

        def both(*inputs):
            return differentiate(run, inputs, normal(1, 4, 5, 18))

        inputs = list(map(tf.constant, LOOKUP))
        return (both if mode == "eager" else trace(both, inputs, xla=mode == "xla"))(*inputs)

    def block(pyramid, coords):
        return tf.sin(pyramid(coords))

    assert_all_close(gradients(recomputed(block)), gradients(block))
    with pytest.raises(ValueError, match="Pass the pyramid as an argument"):
        gradients(lambda pyramid, coords: recomputed(lambda x: block(pyramid, x))(coords))


def test_a_function_is_traced_once_for_many_pyramids():
    read = tf.function(lambda pyramid: pyramid(LOOKUP[2]), autograph=False)
    for maps in MAPS, MAPS[::-1]:
        pyramid = flowops.CorrelationPyramid(*maps, 2, 1)
        assert_close(read(pyramid), pyramid(LOOKUP[2]))
    assert read.experimental_get_tracing_count() == 1


def test_tensorflow_s_own_check_passes_in_float64():
    layer = layers.BackwardWarp(dtype="float64")
    assert layer([IMAGE, FLOW]).dtype == tf.float64
    inputs = [np.float64(IMAGE[:, :2, :2]), np.float64(FLOW[:, :2, :2])]
    exact, numeric = tf.test.compute_gradient(lambda *x: layer(list(x)), inputs, delta=1e-5)
    assert_all_close(exact, numeric, 1e-9)


def test_a_layer_s_policy_decides_over_numpy_s_float64():
    assert layers.ForwardWarp()(np.float64(FLOW)).dtype == tf.float32
    assert layers.ForwardWarp(dtype="float64")(FLOW).dtype == tf.float64
    assert flowops.correlation(np.float64(IMAGE), IMAGE).dtype == tf.float32
    for algorithm in "sparse", "dense":
        layer = layers.SparseConv2D(2, 1, sparsity=0.5, algorithm=algorithm, dtype="float64")
        layer.build(IMAGE.shape)
        layer.values.assign(np.full(3, 1 / 3))
        assert_close(np.sum(layer(np.ones_like(IMAGE)), -1), np.ones(IMAGE.shape[:3]), 1e-14)


@with_and_without_xla
def test_float64_is_checked_when_its_shapes_are_known_only_at_run_time(xla):
    inputs = [tf.constant(np.float64(array)) for array in (IMAGE, FLOW[:, :1])]  # would broadcast
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"flow must .* got \[1, 1, 5, 2\]"):
        trace(flowops.backward_warp, inputs, xla=xla, shape=unknown_sizes)(*inputs)


def test_a_twin_refuses_more_displacements_than_it_could_trace():
    with pytest.raises(ValueError, match="at most 65536 displacements, got 401 by 401"):
        flowops.correlation(*map(np.float64, MAPS), 200)
