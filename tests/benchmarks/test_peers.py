"""A peer counts only if it computes what our op does."""

import dataclasses
from functools import partial

import pytest
import tensorflow as tf

import tf_flowops
from benchmarks.row import Row
from benchmarks.rows import lookup, sparse_conv
from benchmarks.run import example
from tests.support.harness import normal

torch = pytest.importorskip("torch")
formulas = pytest.importorskip("benchmarks.peers.formulas")
PeerTrial = pytest.importorskip("benchmarks.peers.trial").PeerTrial


def row(op, *shapes, function=None, **options):
    def inputs():
        return [tf.constant(normal(*shape, seed=seed)) for seed, shape in enumerate(shapes)]

    return Row(op, "", inputs, function or partial(getattr(tf_flowops, op), **options), {})


IMAGE, FLOW = (2, 16, 18, 3), (2, 16, 18, 2)
LOOK_UP = partial(lookup.keeping_all, tf_flowops.CorrelationPyramid)
ROWS = [
    row("correlation", IMAGE, IMAGE, max_displacement=4, displacement_stride=2),
    row("backward_warp", IMAGE, FLOW),
    row("backward_warp", IMAGE, FLOW, interpolation="bicubic"),
    row("backward_warp", (1, 4, 5, 6, 2), (1, 4, 5, 6, 3)),
    row("softsplat", IMAGE, FLOW, (2, 16, 18, 1), mode="softmax"),
    row("downsample", IMAGE, scale=2),
    row("convex_upsample", FLOW, (2, 16, 18, 36), factor=2),
    row("CorrelationPyramid", IMAGE, IMAGE, FLOW, function=LOOK_UP),
    sparse_conv.function_row("3x3", IMAGE, 50),
]


@pytest.fixture(autouse=True)
def uncompiled(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.op)
def test_peers_agree_with_our_op_and_are_refused_otherwise(row):
    right = example(row)
    trial = PeerTrial(right, gpu=False, compiled=True)
    assert trial.each(lambda jobs: [call(*inputs) for call, inputs in jobs])
    trial.example = dataclasses.replace(right, expected=1.5 * right.expected)
    with pytest.raises(ValueError, match="differs from our"):
        trial.time()


def test_the_gradient_of_the_correlation_peer():
    (peer,) = formulas.correlation(example(ROWS[0]))
    maps = [torch.randn(1, 2, 5, 6, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(peer.function, maps, fast_mode=True)
