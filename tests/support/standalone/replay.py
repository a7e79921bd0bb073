"""Replays recorded calls on the GPU, with and without op determinism, and compares the results."""

import json
import sys
from pathlib import Path

import numpy as np
import typer

from tests.support.standalone.kernels import Kernels

# Each device may be off by the tests' tolerance, in opposite directions.
TOLERANCES = {"float32": 4e-5, "float16": 2.0**-9, "bfloat16": 2.0**-6}


def load(path):
    saved = np.load(path)
    call = json.loads(str(saved["call"]))
    arrays = [
        saved[f"arr_{index}"].view(dtype).reshape(shape)
        for index, (dtype, shape) in enumerate(call["tensors"])
    ]
    count = call["input_count"]
    return call["op"], call["attributes"], arrays[:count], arrays[count:]


def ordinary(inputs):
    """With infinite or huge values only memory safety is checked: overflow depends on order."""
    return all((np.abs(array.astype(np.float64)) < 1e6).all() for array in inputs)


def agree(got, want, tolerance):
    got, want = got.astype(np.float64), want.astype(np.float64)
    bound = tolerance * np.abs(want[np.isfinite(want)]).max(initial=1)
    return np.allclose(got, want, rtol=0, atol=bound, equal_nan=True)


def main(library: Path, calls: Path, part: int = 0, parts: int = 1, poison: bool = True):
    """`--part I --parts N` shares the calls among processes. Give initcheck `--no-poison`."""
    kernels = Kernels(library)
    paths = sorted(calls.glob("*.npz"))[part::parts]
    differing = 0
    for path in paths:
        op, attributes, inputs, wanted = load(path)
        tolerance = max(TOLERANCES.get(array.dtype.name, 0) for array in inputs)
        for deterministic in (False, True):
            outputs = kernels.run(op, inputs, poison, deterministic=deterministic, **attributes)
            pairs = zip(outputs, wanted, strict=True)
            if ordinary(inputs) and not all(agree(*pair, tolerance) for pair in pairs):
                print(f"{path.name} differs, with {deterministic=}", flush=True)
                differing += 1
    print(f"{len(paths)} calls replayed twice, {differing} results differ")
    sys.exit(bool(differing))


if __name__ == "__main__":
    typer.run(main)
