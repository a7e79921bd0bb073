import functools

import numpy as np
import pytest
import tensorflow as tf

from tests.support.harness import (
    assert_all_close,
    assert_close,
    check_vector,
    differentiate,
    normal,
    trace,
    vectors,
    with_and_without_xla,
)
from tf_flowops.compat import pytorch

MODES = [(2, "bilinear"), (2, "nearest"), (2, "bicubic"), (3, "bilinear"), (3, "nearest")]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("axes", "mode"), MODES)
def test_grid_sample_is_pytorchs(device, axes, mode, padding_mode, align_corners, dtype):
    torch = pytest.importorskip("torch")
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    for sides in (3, 4, 5), (2, 5, 1):
        grid = normal(2, *(2, 9, 11)[-axes:], axes, scale=1.5)
        grid[1] = np.round(8 * grid[1]) / 8  # on pixels, on edges, and halfway between pixels
        inputs = [dtype(normal(2, 3, *sides[-axes:])), dtype(grid)]
        theirs = [torch.tensor(array, requires_grad=True) for array in inputs]
        output = torch.nn.functional.grid_sample(*theirs, **options)
        incoming = dtype(normal(*output.shape))
        want = [output.detach(), *torch.autograd.grad(output, theirs, torch.tensor(incoming))]
        got = differentiate(functools.partial(pytorch.grid_sample, **options), inputs, incoming)
        assert got[0].dtype == dtype
        assert_all_close(got, [x.numpy() for x in want], 2e-5 if dtype == np.float32 else 1e-12)


@vectors("grid_sample")
def test_grid_sample_vectors(device, vector):
    check_vector(vector, pytorch.grid_sample, ["input", "grid"], xla=False)


@with_and_without_xla
@vectors("deform_conv2d")
def test_torchvision_vectors(device, vector, xla):
    names = [name for name in ("input", "offset", "weight", "bias", "mask") if name in vector]

    def convolve(*tensors, **options):
        return pytorch.deform_conv2d(**dict(zip(names, tensors, strict=True)), **options)

    check_vector(vector, convolve, names, xla)


def test_grid_sample_traces_once_for_all_sizes_under_xla(device):
    sample = functools.partial(pytorch.grid_sample, mode="bicubic", padding_mode="reflection")
    inputs = [normal(2, 3, 4, 5), normal(2, 6, 7, 2)]
    run = trace(sample, inputs, xla=True, shape=lambda _: [None] * 4)
    assert_close(run(*inputs), sample(*inputs))


@pytest.mark.parametrize(
    ("shape", "grid", "options", "message"),
    [
        ((1, 2, 3, 4), normal(1, 5, 2), {}, r"input and grid must .* \(1, 5, 2\)"),
        ((1, 2, 3, 4), normal(1, 1, 5, 3), {}, "input and grid must"),
        ((1, 2, 3, 4), normal(1, 1, 5, 2), {"padding_mode": "zero"}, "padding_mode must"),
        ((1, 2, 3, 4, 5), normal(1, 1, 1, 5, 3), {"mode": "bicubic"}, "nearest for a volume"),
        ((1, 1, 1, 4097), np.float16(normal(1, 1, 5, 2)), {}, "grid in float16 cannot"),
    ],
)
def test_grid_sample_refuses(shape, grid, options, message):
    with pytest.raises((ValueError, TypeError, tf.errors.InvalidArgumentError), match=message):
        pytorch.grid_sample(tf.ones(shape), grid, **options)


def test_deform_conv2d_takes_offsets_as_dy_dx(device):
    image, weight = normal(1, 4, 5, 6), normal(2, 2, 1, 1)
    offset = np.zeros((1, 2, 5, 6), np.float32)
    still = pytorch.deform_conv2d(image, offset, weight)
    offset[:, 0] = 1
    assert_close(pytorch.deform_conv2d(image, offset, weight)[:, :, :-1], still[:, :, 1:])


@pytest.mark.parametrize(
    ("offset", "weight", "message"),
    [
        ((1, 2, 5, 6), (2, 3, 1, 1), "weight must have shape .* C = 4"),
        ((1, 2, 5, 6), (2, 4), "weight must have shape"),
        ((1, 3, 5, 6), (2, 4, 1, 1), "offset must hold .* got 3"),
        ((1, 2, 4, 6), (2, 4, 1, 1), "offsets must have shape"),
    ],
)
def test_deform_conv2d_refuses(offset, weight, message):
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
        pytorch.deform_conv2d(normal(1, 4, 5, 6), normal(*offset), normal(*weight))
