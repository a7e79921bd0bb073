"""Loads a model from a file of any kind that we know."""

import re
import weakref
import zipfile
from pathlib import Path

import keras

from tf_flowops._core.files import PathLike, as_path, extension
from tf_flowops.io import FileFormatError
from tf_flowops.models.raft import read_pytorch, read_safetensors

DEFAULT_PATH = Path(__file__).with_name("default.keras")
_UNKNOWN_NAME = r"Could not (?:locate|deserialize) (class|function) '([^']+)'"

origins: weakref.WeakKeyDictionary[keras.Model, str] = weakref.WeakKeyDictionary()
"""What each loaded model was read from."""


def _read_keras(path: Path) -> keras.Model:
    try:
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
    """The shipped model, a `.keras` file, or a RAFT checkpoint, ready to call but not compiled.

    State dicts of RAFT, small or full, the authors' or torchvision's, are read from `.safetensors`,
    or from `.pth` if PyTorch is installed. No code in a file is run.
    """
    path = DEFAULT_PATH if name_or_path == "default" else as_path(name_or_path)
    if not path.is_file():
        raise FileNotFoundError(
            f"{path} is not a file: a model is 'default' or a {', '.join(_READERS)} file"
        )
    model = _READERS[extension(path, _READERS, "a model")](path)
    origins[model] = "default" if path == DEFAULT_PATH else str(path)
    return model
