"""Records the vectors of PyTorch and torchvision: `python record_pytorch.py FOLDER`."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import torchvision


def record(path, function, inputs, **params):
    """Rounds the inputs to float32, and computes in float64."""
    inputs = {name: tensor.double().requires_grad_() for name, tensor in inputs.items()}
    output = function(**inputs, **params)
    incoming = torch.randn(output.shape).double()
    gradients = torch.autograd.grad(output, list(inputs.values()), incoming)
    arrays = {**inputs, "out": output, "grad_out": incoming}
    arrays |= {f"grad_{name}": value for name, value in zip(inputs, gradients, strict=True)}
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = {name: tensor.detach().float().numpy() for name, tensor in arrays.items()}
    np.savez_compressed(path, params=json.dumps(params), **arrays)


def deform(path, weight, outputs, *, channels=4, offset_groups=1, full=True, whole=False, **params):
    taps = offset_groups * weight[2] * weight[3]
    offset = 2 * torch.randn(2, 2 * taps, *outputs)
    inputs = {
        "input": torch.randn(2, channels, 6, 7),
        "offset": offset.round() if whole else offset,
        "weight": torch.randn(weight),
    }
    if full:
        inputs |= {"bias": torch.randn(weight[0]), "mask": torch.rand(2, taps, *outputs)}
    record(path, torchvision.ops.deform_conv2d, inputs, **params)


def main(root):
    torch.manual_seed(0)
    folder = root / "deform_conv2d"
    deform(folder / "defaults.npz", (3, 4, 3, 3), (4, 5), full=False)
    deform(folder / "integer_offsets.npz", (3, 4, 3, 3), (6, 7), whole=True, padding=1)
    window = {"stride": [2, 1], "padding": [1, 0], "dilation": [1, 2]}
    deform(folder / "groups.npz", (4, 3, 3, 2), (3, 5), channels=6, offset_groups=3, **window)

    for name, axes, mode, padding_mode, align_corners in [
        ("bilinear", 2, "bilinear", "border", True),
        ("bicubic", 2, "bicubic", "reflection", False),
        ("nearest_volume", 3, "nearest", "reflection", False),
        ("volume", 3, "bilinear", "zeros", False),
    ]:
        grid = torch.randn(2, *(2, 5, 6)[-axes:], axes)
        grid[1] = (8 * grid[1]).round() / 8
        inputs = {"input": torch.randn(2, 3, *(3, 4, 5)[-axes:]), "grid": grid}
        options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
        record(root / f"grid_sample/{name}.npz", torch.nn.functional.grid_sample, inputs, **options)
    print(f"PyTorch {torch.__version__}, torchvision {torchvision.__version__}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
