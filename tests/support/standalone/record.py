"""A pytest plugin that saves each distinct eager call of our ops, with its results."""

import hashlib
import json
from pathlib import Path

import numpy as np

PREFIX = "FlowOps"


def pytest_addoption(parser):
    parser.addoption("--record-calls", type=Path, required=True, help="the folder to fill")


def pytest_sessionstart(session):
    import tensorflow as tf
    from tensorflow.python.framework import op_callbacks

    folder = session.config.getoption("--record-calls")
    folder.mkdir(parents=True, exist_ok=True)

    def record(op, inputs, attributes, outputs, op_name=None, graph=None):
        op = tf.compat.as_str(op)
        if graph is not None or not op.startswith(PREFIX):
            return
        options = dict(zip(attributes[::2], attributes[1::2], strict=True))
        options.pop("T", None)
        arrays = [np.asarray(tensor) for tensor in (*inputs, *outputs)]
        call = {
            "op": op.removeprefix(PREFIX),
            "attributes": options,
            "input_count": len(inputs),
            "tensors": [(array.dtype.name, array.shape) for array in arrays],
        }
        text = json.dumps(call, default=bytes.decode)
        raw = [np.frombuffer(array.tobytes(), np.uint8) for array in arrays]  # for bfloat16
        key = hashlib.sha256(b"".join([text.encode(), *raw[: len(inputs)]])).hexdigest()[:16]
        np.savez(folder / f"{call['op']}-{key}.npz", *raw, call=text)

    op_callbacks.add_op_callback(record)
