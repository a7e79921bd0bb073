"""The user's own modules and networks, by their names on the command line."""

import importlib
import inspect
import sys
from pathlib import Path
from types import ModuleType

import keras


def import_modules(names: list[str] | None) -> list[str] | None:
    for name in names or ():
        _import(name)
    return names


def user_network(reference: str) -> keras.Model:
    """What the class or function MODULE:NAME makes when it is called without arguments."""
    module, _, name = reference.rpartition(":")
    make = getattr(_import(module), name, None)
    if not callable(make) or isinstance(make, keras.Model):
        raise ValueError(f"{module} has no class or function {name}")
    if not isinstance(model := make(), keras.Model):
        raise ValueError(f"{reference} made a {type(model).__name__}, and not a Keras model")
    return model


def _import(name: str) -> ModuleType:
    """Imports a module or a .py file, and tells Keras of the layers and models in it."""
    folder, name = (Path(name).parent, Path(name).stem) if name.endswith(".py") else (Path(), name)
    if str(folder.resolve()) not in sys.path:
        sys.path.insert(0, str(folder.resolve()))
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise ValueError(f"cannot import {name}: {error}") from error
    for member in vars(module).values():
        is_layer = inspect.isclass(member) and issubclass(member, keras.Layer)
        if is_layer and not member.__module__.startswith(("keras.", "tf_flowops.")):
            keras.saving.get_custom_objects()[member.__name__] = member
    return module
