"""Loads a model from a file of any kind that we know."""

import zipfile
from pathlib import Path

import keras

from tf_flowops._core.files import PathLike, as_path, extension
from tf_flowops.io import FileFormatError
from tf_flowops.models.raft import read_pytorch, read_safetensors

DEFAULT_PATH = Path(__file__).with_name("default.keras")


def _read_keras(path: Path) -> keras.Model:
    try:
        return keras.saving.load_model(path, compile=False)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        reason = str(error).partition("\n")[0][:200] if zipfile.is_zipfile(path) else "not a zip"
        raise FileFormatError(f"{path}: cut off, or not a Keras model: {reason}") from error


_READERS = {
    ".keras": _read_keras,
    ".safetensors": read_safetensors,
    ".pth": read_pytorch,
    ".pt": read_pytorch,
}


def load(name_or_path: PathLike = "default") -> keras.Model:
    """The shipped model, a `.keras` file, or a RAFT checkpoint, ready to call but not compiled.

    The authors' RAFT checkpoints, small or full, are read from `.safetensors`, or from `.pth` if
    PyTorch is installed. No code in a file is run.
    """
    if name_or_path == "default":
        return _read_keras(DEFAULT_PATH)
    path = as_path(name_or_path)
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is not a file: a model is 'default' or a {', '.join(_READERS)} file"
        )
    return _READERS[extension(path, _READERS, "a model")](path)
