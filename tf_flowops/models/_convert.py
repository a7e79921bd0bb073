"""A flow model as a SavedModel, a LiteRT file or an ONNX file, checked against the model."""

import functools
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flowops._contract import require_uncertainty
from tf_flowops._core.files import check_size, write_atomically
from tf_flowops._engine import MAX_PIXELS
from tf_flowops.extras import import_tool
from tf_flowops.models._base import FlowModel
from tf_flowops.models._export import export_portable

_SAVED_MODEL_ENTRIES = ("saved_model.pb", "fingerprint.pb", "variables", "assets")
_INPUTS = ("first", "second")
_OUTPUTS = ("flow", "uncertainty")
_TRIAL_SIZE = (100, 132)
_MOST_MEAN_DIFFERENCE = {"float32": 0.01, "float16": 0.01, "int8": 0.25}  # pixels, by the weights
_OPSET = 17

# From the frames by name to the results by name.
_Run = Callable[[dict[str, np.ndarray]], dict[str, Any]]


def export_checked(
    model: keras.Model,
    path: Path,
    size: Sequence[int] | None = None,
    uncertainty: bool = False,
    weights: str = "float32",
) -> float:
    """Writes `path` only if it reproduces the model. Returns the largest difference in pixels.

    The export maps the frames "first" and "second" to "flow", and "uncertainty" if asked for.
    """
    convert = _converter(path, size, weights)
    if uncertainty:
        require_uncertainty(model)
    if isinstance(model, FlowModel) and model.compute_dtype != "float32":
        model = model.clone(dtype="float32")
    specs = [tf.TensorSpec([1, *size, 3] if size else [None] * 3 + [3], name=n) for n in _INPUTS]
    frames = _trial_frames(*size or _TRIAL_SIZE)
    served = _Named(model, uncertainty)

    path.parent.mkdir(parents=True, exist_ok=True)
    # A GPU's TensorFloat-32 would differ from the runtimes by more than a faulty export may.
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as scratch, tf.device("/CPU:0"):
        expected = served([tf.constant(frame) for frame in frames.values()])
        folder = Path(scratch, "new")
        export_portable(served, folder, [specs])
        content, run = convert(folder, specs)
        found = run(frames)
        differences = np.concatenate([np.abs(found[k] - v).ravel() for k, v in expected.items()])
        if not differences.mean() <= _MOST_MEAN_DIFFERENCE[weights]:
            raise ValueError(
                f"{path} is not written, since it would differ from the model by "
                f"{differences.mean():.3g} px on average"
            )
        if content is not None:
            write_atomically(path, content, durable=True)
        else:
            if path.exists():
                path.rename(Path(scratch, "old"))
            folder.rename(path)
    return float(differences.max())


class _Named(keras.Layer):
    """A model's final results by name."""

    def __init__(self, model: keras.Model, uncertainty: bool) -> None:
        super().__init__(name="served")
        self.model, self.uncertainty, self.built = model, uncertainty, True

    def call(self, frames: list[tf.Tensor]) -> dict[str, tf.Tensor]:
        if self.uncertainty:
            return dict(zip(_OUTPUTS, self.model(frames, uncertainty=True), strict=True))
        return {"flow": tf.nest.flatten(self.model(frames))[-1]}


def _converter(
    path: Path, size: Sequence[int] | None, weights: str
) -> Callable[..., tuple[bytes | None, _Run]]:
    """Refuses at once what would fail after a long conversion."""
    suffix = path.suffix.lower()
    if weights != "float32" and suffix != ".tflite":
        raise ValueError(f"{weights} weights are for a .tflite file, which {path} is not")
    if size:
        check_size(path, size[0], size[1], MAX_PIXELS)
    if suffix not in (".tflite", ".onnx"):
        if path.is_file() or (suffix[1:2].isalpha() and not path.is_dir()):
            raise ValueError(f"{path} must be a folder, or end in .tflite or .onnx")
        if foreign := [e.name for e in path.glob("*") if e.name not in _SAVED_MODEL_ENTRIES]:
            raise FileExistsError(f"{path} holds {foreign[0]}, which is no part of a SavedModel")
        if path.is_dir() and not (path / "saved_model.pb").exists() and any(path.iterdir()):
            raise FileExistsError(f"{path} is neither empty nor a SavedModel")
        return _as_saved_model
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, so it cannot become a {suffix} file")
    if not size:
        raise ValueError(f"a {suffix} file is for one size of frame: give --size HEIGHT WIDTH")
    if suffix == ".tflite":
        return functools.partial(_as_litert, weights=weights)
    for module in ("tf2onnx", "onnxruntime"):
        import_tool(module, "ONNX", extra="onnx")
    return _as_onnx


def _as_saved_model(folder: Path, specs: list[tf.TensorSpec]) -> tuple[None, _Run]:
    loaded = tf.saved_model.load(folder)
    return None, lambda frames: loaded.serve(list(frames.values()))


def _as_litert(folder: Path, specs: list[tf.TensorSpec], weights: str) -> tuple[bytes, _Run]:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(folder), ["serving_default"])
    converter.optimizations = [] if weights == "float32" else [tf.lite.Optimize.DEFAULT]
    converter.target_spec.supported_types = [tf.float16] if weights == "float16" else []
    content = converter.convert()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that LiteRT now has a package of its own
        runner = tf.lite.Interpreter(model_content=content).get_signature_runner()
    return content, lambda frames: runner(**frames)


def _as_onnx(folder: Path, specs: list[tf.TensorSpec]) -> tuple[bytes, _Run]:
    import onnxruntime
    import tf2onnx

    # Otherwise it copies the graph before each of its passes, which takes most of its time.
    os.environ.setdefault("TF2ONNX_CATCH_ERRORS", "FALSE")
    loaded = tf.saved_model.load(folder)
    serve = tf.function(lambda first, second: loaded.serve([first, second]), autograph=False)
    content = tf2onnx.convert.from_function(serve, specs, _OPSET)[0].SerializeToString()
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors have no base class of their own
        raise ValueError(f"tf2onnx cannot convert this model: {error}".splitlines()[0]) from error
    names = [output.name for output in session.get_outputs()]
    return content, lambda frames: dict(zip(names, session.run(names, frames), strict=True))


def _trial_frames(height: int, width: int) -> dict[str, np.ndarray]:
    """A texture of several scales that moves by a few pixels."""
    random, size = np.random.default_rng(0), (height + 2, width + 3)
    layers = (random.random((1, size[0] // n + 2, size[1] // n + 2, 3)) for n in (2, 6, 18))
    texture = np.mean([tf.image.resize(layer, size) for layer in layers], 0)
    return {"first": texture[:, 2:, 3:].copy(), "second": texture[:, :-2, :-3].copy()}
