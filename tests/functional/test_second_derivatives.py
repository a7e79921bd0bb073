import pytest
import tensorflow as tf

import tf_flowops as flowops
from tests.support.harness import (
    assert_all_close,
    differentiate,
    normal,
    trace,
    with_and_without_xla,
)
from tf_flowops import reference

MAPS = [normal(1, 5, 6, 4), normal(1, 5, 6, 4, seed=1)]
IMAGE_AND_FLOW = [normal(1, 5, 6, 3), normal(1, 5, 6, 2)]


def gradient_penalty(function, watched):
    def penalty(*inputs):
        sources = [inputs[index] for index in watched]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            energy = tf.reduce_sum(tf.sin(function(*inputs)))
        return sum(tf.nn.l2_loss(tf.convert_to_tensor(g)) for g in tape.gradient(energy, sources))

    return lambda *inputs: differentiate(penalty, inputs, 1.0)


@with_and_without_xla
@pytest.mark.parametrize(
    ("name", "arguments", "inputs", "watched"),
    [
        ("correlation", [1], MAPS, [0, 1]),
        ("correlation", [1], MAPS, [1]),
        ("backward_warp", [], IMAGE_AND_FLOW, [0]),
    ],
)
def test_a_gradient_penalty_has_the_right_gradient(device, xla, name, arguments, inputs, watched):
    ours, plain = (
        gradient_penalty(lambda *x, module=module: getattr(module, name)(*x, *arguments), watched)
        for module in (flowops, reference)
    )
    assert_all_close((trace(ours, inputs, xla=True) if xla else ours)(*inputs), plain(*inputs))


@pytest.mark.parametrize(
    "function", [flowops.backward_warp, lambda _, flow: flowops.forward_warp(flow)]
)
def test_elsewhere_a_second_derivative_raises(function):
    with pytest.raises(LookupError):
        gradient_penalty(function, [1])(*IMAGE_AND_FLOW)


def test_a_persistent_tape_around_a_traced_function_needs_none():
    image, flow = map(tf.constant, IMAGE_AND_FLOW)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(flow)
        outputs = (
            tf.function(flowops.backward_warp)(image, flow),
            reference.backward_warp(image, flow),
        )
    ours, plain = (tape.gradient(output, flow) for output in outputs)
    assert_all_close([ours], [plain])
