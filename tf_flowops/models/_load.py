"""Loads a model from a file of any kind that we know."""

import re
import weakref
import zipfile
from pathlib import Path

import keras

from tf_flowops._core.files import PathLike, as_path, extension
from tf_flowops.io import FileFormatError
from tf_flowops.models._blocks import blank_weights
from tf_flowops.models._presets import TRAINED
from tf_flowops.models.raft import read_pytorch, read_safetensors

_UNKNOWN_NAME = r"Could not (?:locate|deserialize) (class|function) '([^']+)'"

origins: weakref.WeakKeyDictionary[keras.Model, str] = weakref.WeakKeyDictionary()
"""What each loaded model was read from."""


def _read_keras(path: Path) -> keras.Model:
    try:
        with blank_weights():
            return keras.saving.load_model(path, compile=False)
    except (ValueError, TypeError, KeyError, OSError, zipfile.BadZipFile) as error:
        if unknown := re.search(_UNKNOWN_NAME, str(error)):
            raise ValueError(
                f"{path} needs the {unknown[1]} {unknown[2]}, which is not known here: give the "
                "command --import MODULE, or in Python import a module that registers it with "
                "keras.saving.register_keras_serializable"
            ) from error
        reason = str(error).partition("\n")[0][:200] if zipfile.is_zipfile(path) else "not a zip"
        raise FileFormatError(f"{path}: cut off, or not a Keras model: {reason}") from error


_READERS = {
    ".keras": _read_keras,
    ".safetensors": read_safetensors,
    ".pth": read_pytorch,
    ".pt": read_pytorch,
}


def load(name_or_path: PathLike = "default") -> keras.Model:
    """A shipped model, a `.keras` file, or a RAFT checkpoint, ready to call but not compiled.

    State dicts of RAFT, small or full, the authors' or torchvision's, are read from `.safetensors`,
    or from `.pth` if PyTorch is installed. No code in a file is run.
    """
    path = path_of(name_or_path)
    model = _READERS[extension(path, _READERS, "a model")](path)
    origins[model] = next((name for name in TRAINED if TRAINED[name].path == path), str(path))
    return model


def path_of(name_or_path: PathLike) -> Path:
    is_name = isinstance(name_or_path, str) and name_or_path in TRAINED
    path = TRAINED[str(name_or_path)].path if is_name else as_path(name_or_path)
    if not path.is_file():
        names, kinds = ", ".join(map(repr, TRAINED)), ", ".join(_READERS)
        raise FileNotFoundError(f"{path} is not a file: a model is {names} or a {kinds} file")
    return path
