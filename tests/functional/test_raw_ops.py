"""Whatever a raw op is given, it answers with a result or an error. `--sanitize` sees more."""

import contextlib
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import settings

from tests.functional.raw_calls import OPS, calls, invoke, trace
from tests.support.harness import HALF_TOLERANCES, TOLERANCE, assert_all_close

every_op = pytest.mark.parametrize("op", OPS)


def valid_calls(op, seed):
    return (call for call in calls(op, seed, wildness=[0]) if call.outputs is not None)


def check(call, wrap=lambda run: run):
    """Whether the call gave a result. A failure names the call, and so does a crash under -s."""
    print(call, flush=True)
    tensors = call.tensors()
    try:
        outputs = [output.numpy() for output in wrap(call.run)(tensors)]
    except (tf.errors.InvalidArgumentError, ValueError) as error:
        holds_indices = "rois" in tensors or "columns" in tensors
        assert call.outputs is None or (call.odd_values and holds_indices), error
        assert any(word in str(error) for word in ("must", "at most", "but", "got")), error
        return False
    assert [list(output.shape) for output in outputs] == call.outputs
    if not call.odd_values and call.dtype != "float16":
        assert not any(np.isnan(output).any() for output in outputs)
    return True


@every_op
def test_any_call_gives_a_result_or_an_error(backend, op):
    count = 2 * settings().max_examples
    assert sum(map(check, islice(calls(op, backend), count))) > count / 4


@pytest.mark.parametrize("op", ["Softsplat", "WarpGrad"])  # a GPU has other kernels for these
def test_any_call_gives_a_result_or_an_error_under_op_determinism(device, op_determinism, op):
    test_any_call_gives_a_result_or_an_error(device, op)


@every_op
def test_any_call_gives_a_result_or_an_error_under_xla(device, op):
    for call in islice(calls(op, "xla", wildness=[0.15]), settings().max_examples // 8):
        check(call, lambda run: tf.function(run, jit_compile=True, autograph=False))


@every_op
def test_what_is_inferred_from_part_of_the_shapes_stays_true(op):
    dice = random.Random(0)

    def blur(shape):
        return None if dice.random() < 0.2 else [dice.choice([size, size, None]) for size in shape]

    for call in islice(calls(op, "blurred"), settings().max_examples):
        shapes = {name: blur(shape) for name, shape in call.shapes.items()}
        if call.outputs is None:
            with contextlib.suppress(ValueError):
                trace(op, shapes, call.options)
            continue
        for got, want in zip(trace(op, shapes, call.options), call.outputs, strict=True):
            assert got.is_compatible_with(want), (call, shapes)


@every_op
def test_many_threads_call_one_op_together(device, op):
    call = max(islice(valid_calls(op, "threads"), 8), key=lambda c: sum(map(np.prod, c.outputs)))
    inputs = [call.tensors(seed) for seed in range(4)]
    alone = [call.run(tensors) for tensors in inputs]

    def run(tensors):
        with tf.device(device):
            return call.run(tensors)

    with ThreadPoolExecutor(8) as pool:
        for got, want in zip(pool.map(run, inputs * 6), alone * 6, strict=True):
            assert_all_close(got, want, HALF_TOLERANCES.get(call.dtype, TOLERANCE))


@every_op
def test_an_input_of_two_to_the_31_elements_is_refused_by_name(op):
    call = next(valid_calls(op, "huge"))
    for name in call.shapes.keys() - {"splatted"}:  # which is not always read
        with pytest.raises(ValueError, match=r"[a-z] may hold at most 2147483647 elements"):
            trace(op, call.shapes | {name: [2, 2**15, 2**14, 2]}, call.options)


def test_a_huge_input_is_refused_at_run_time_too(device):
    def downsample(image):
        return invoke("Downsample", {"image": image}, {"scale": 2})

    @tf.function(jit_compile=True, autograph=False, input_signature=[tf.TensorSpec(None)])
    def never_allocated(seed):
        return downsample(tf.broadcast_to(seed, tf.shape(seed) * 2**8))

    for run, shape in [(downsample, [0, 2, 2, 2**31]), (never_allocated, [1, 1, 1, 1])]:
        with pytest.raises(tf.errors.InvalidArgumentError, match="image may hold at most"):
            run(tf.ones(shape))


PIXEL = [1, 1, 1, 1]
WIDE_WINDOWS = {"kernel_size": [256, 256], "groups": 1, "padding": [4000, 4000]}
WIDE_WINDOWS |= dict.fromkeys(["dilation", "stride", "patch_size", "dilation_patch"], (1, 1))
WIDE_WINDOWS |= {"first_shift": [0, 0], "mean": True}
WIDE_WINDOWS |= {"strides": [1, 1], "dilations": [1, 1], "kernel_channels": 1, "filters": 1}
WIDE_WINDOWS |= {"padding_before": [8000, 8000], "padding_after": [0, 0]}
WIDE_WINDOWS |= dict.fromkeys(["same", "use_bias", "relu"], False)


@pytest.mark.parametrize(
    ("op", "options", "message"),
    [
        ("Correlation", WIDE_WINDOWS, r"2\^38 taps.*kernel_size \[256, 256\]"),
        ("SparseConv2D", WIDE_WINDOWS, r"2\^38 taps.*kernel_size \[256, 256\]"),
        ("Correlation", WIDE_WINDOWS | {"padding": [2**24] * 2}, "output may hold at most"),
        ("DownsampleGrad", {"scale": 2**24}, "image may hold at most"),
        ("PrroiPool", {"output_size": [2**24] * 2, "spatial_scale": 1.0}, "output may hold"),
    ],
)
def test_an_attribute_that_makes_one_pixel_absurdly_costly_is_refused(device, op, options, message):
    pixels = dict.fromkeys(["first", "second", "image", "gradient", "features"], tf.ones(PIXEL))
    kernel = {"row_starts": [0, 1], "columns": [0], "values": [1.0], "bias": tf.zeros([0])}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        invoke(op, pixels | kernel | {"rois": tf.zeros([1, 5])}, options)


def test_absurd_scratch_is_refused_before_anything_is_allocated(device):
    @tf.function(jit_compile=True, autograph=False)
    def never_allocated(value):
        flow, mask = (tf.fill([1, 2**12, 2**12, channels], value) for channels in (100, 9))
        options = {"factor": 1, "want_flow": True, "want_mask": False}
        return invoke("ConvexUpsampleGrad", {"flow": flow, "mask": mask, "gradient": flow}, options)

    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 32 GiB of scratch"):
        never_allocated(tf.constant(1.0))
