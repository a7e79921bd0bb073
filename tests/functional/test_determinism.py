import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tf_flowops as flowops
from tests.functional.contended import CASES, digest
from tests.support.flows import flow_to_one_point
from tests.support.harness import OpSuite, differentiate, normal, trace, with_and_without_xla


def test_every_op_has_a_case():
    assert {type(suite) for suite, _ in CASES.values()} == set(OpSuite.__subclasses__())


@with_and_without_xla
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("half", [False, True], ids=["float32", "half"])
def test_results_repeat_bit_for_bit(device, op_determinism, name, half, xla):
    suite, example = CASES[name]

    def repeated(run, inputs):
        run = trace(run, inputs, xla=True) if xla else run
        results = [run(*inputs) for _ in range(10 if device == "gpu" else 2)]
        assert len(set(map(digest, results))) == 1
        return lambda *_: results[0]

    suite.check(example, "bfloat16" if half else "float32", repeated)


def test_cpu_results_do_not_depend_on_the_thread_count(pytestconfig):
    if pytestconfig.getoption("--emulate-cuda"):
        pytest.skip("the emulator runs on one thread")

    def digests(threads):
        return subprocess.check_output(
            [sys.executable, "-m", "tests.functional.contended"],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "TF_NUM_INTRAOP_THREADS": str(threads)},
            text=True,
        ).splitlines()

    alone = digests(1)
    assert len(alone) == len(CASES)
    assert digests(7) == alone


def summed_by_splat(values, flow):
    return flowops.softsplat(values, flow, mode="sum")


def summed_by_warp_gradient(values, flow):
    return differentiate(flowops.backward_warp, [values, flow], values, [0])[1]


def summed_by_stencils(values, flow):
    warp = functools.partial(flowops.backward_warp, border="wrap")
    return differentiate(warp, [values, flow], values, [0])[1]


@pytest.mark.parametrize("summed", [summed_by_splat, summed_by_warp_gradient, summed_by_stencils])
@pytest.mark.parametrize("determinism", [False, True], ids=["default", "deterministic"])
def test_each_sum_keeps_its_own_precision(request, device, summed, determinism):
    if determinism:
        request.getfixturevalue("op_determinism")
    scales = np.float32([1e-30, 1e30, 1, np.inf, 1e-20, np.nan, 1e-30, 1e10])
    values = (np.abs(normal(1, 40, 8, 4, 3)) * scales[:, None, None]).reshape(1, 40, 32, 3)
    # Each band of four columns lands between the four pixels in the middle of its top edge.
    flow = np.tile(flow_to_one_point(40, 4, (1.5, 0.5)), (1, 1, 8, 1))
    want = np.zeros((1, 40, 8, 4, 3))
    want[:, :2, :, 1:3] = np.float64(values).reshape(want.shape).sum((1, 3), keepdims=True) / 4
    np.testing.assert_allclose(summed(tf.constant(values), flow), want.reshape(values.shape), 2e-6)
