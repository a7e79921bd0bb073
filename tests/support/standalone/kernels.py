"""Runs and times the kernels of a library from `build.py`, on NumPy arrays."""

import ctypes
from pathlib import Path

import ml_dtypes
import numpy as np

DTYPES = [np.dtype(name) for name in (np.float32, np.float16, ml_dtypes.bfloat16, np.int32)]


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("type", ctypes.c_int),
        ("rank", ctypes.c_int),
        ("dims", ctypes.c_int64 * 16),
    )


class _Request(ctypes.Structure):
    _fields_ = (
        ("op", ctypes.c_char_p),
        ("attributes", ctypes.c_char_p),
        ("input_count", ctypes.c_int),
        ("output_count", ctypes.c_int),
        ("inputs", _Tensor * 8),
        ("outputs", _Tensor * 8),
    )


def _encode(attributes):
    """As `Attributes::Encode` does."""
    words = []
    for name, value in {"deterministic": False, **attributes}.items():
        if isinstance(value, str):
            value = list(value.encode())
        elif isinstance(value, float):
            value = np.float32(value).view(np.uint32)
        words += [name, np.size(value), *map(int, np.ravel(value))]
    return " ".join(map(str, words)).encode()


class Kernels:
    """An op is named as in its `*_op.cc`, and takes every attribute there except `T`:

    Kernels("kernels.so").run("Warp", [image, flow], relative=True, border="zero")
    """

    def __init__(self, path):
        self.library = ctypes.CDLL(str(Path(path).absolute()))

    def run(self, op, inputs, poison=True, **attributes):
        """The outputs. `poison` starts them as NaN, which would blind initcheck."""
        request = self._request(op, inputs, attributes)
        outputs = []
        for tensor in request.outputs[: request.output_count]:
            outputs.append(np.empty(tensor.dims[: tensor.rank], DTYPES[tensor.type]))
            tensor.data = outputs[-1].ctypes.data
        self._call("run", request, poison)
        return outputs

    def time(self, op, inputs, **attributes):
        """Milliseconds per call in a CUDA graph, with the tensors rotated past the L2 cache."""
        milliseconds = ctypes.c_float()
        self._call("measure", self._request(op, inputs, attributes), ctypes.byref(milliseconds))
        return milliseconds.value

    def _request(self, op, inputs, attributes):
        request = _Request(op.encode(), _encode(attributes), len(inputs))
        request.arrays = [np.asarray(array, order="C") for array in inputs]  # keeps them alive
        for index, array in enumerate(request.arrays):
            dtype = DTYPES.index(array.dtype)
            request.inputs[index] = _Tensor(array.ctypes.data, dtype, array.ndim, array.shape)
        self._call("describe", request)
        return request

    def _call(self, name, request, *arguments):
        function = self.library[name]
        function.restype = ctypes.c_char_p
        if error := function(ctypes.byref(request), *arguments):
            raise RuntimeError(f"{request.op.decode()}: {error.decode()}")
