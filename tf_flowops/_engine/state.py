"""All that a trace of a model would freeze, and a quick check of whether any of it has changed."""

import collections
import dis
import functools
import hashlib
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flowops._core.keras_internals import own_attributes

_PLAIN = (type(None), int, float, complex, str, bytes, range, slice, np.generic, tf.DType)
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_ONLY_FOR_TRAINING = (
    keras.Initializer,
    keras.Loss,
    keras.Metric,
    keras.Optimizer,
    keras.callbacks.Callback,
)
_WRAPPED = ("__func__", "__self__", "fget", "func", "args", "keywords")
_WRAPPERS = (types.MethodType, staticmethod, classmethod, property, functools.partial)
_LIBRARIES = {"keras", "numpy", "tensorflow", "tf_flowops", *sys.stdlib_module_names}
_UNREAD = {"_arguments", "_saved_layers", "safe_in_half"}  # by the call of a `FlowModel`
_RESTLESS = {"tensorflow", "logging", "threading"}  # their objects change by themselves


class State:
    """Follows attributes, containers and arrays, and what the user's functions name.

    Attributes:
        digest: of all their values.
        likeness: the same without dtype policies and identities, so that a true copy has it too.
        variables: those met, in order. A program sees their changes by itself.
        is_portable: whether the digest means the same in another process.
    """

    def __init__(self, root: Any) -> None:
        self.variables: list[tf.Variable] = []
        self.is_portable = True
        self._views: list[Iterable[Any]] = []
        self._arrays: list[tuple[np.ndarray, bytes]] = []
        self._particulars: list[object] = []
        met: dict[int, tuple[int, Any]] = {}
        words, waiting, self._held = [], [root], met  # so that each object's id stays its own
        while waiting:
            value = waiting.pop()
            if isinstance(value, _PLAIN):
                words.append(repr(value))
            elif isinstance(value, keras.DTypePolicy):
                self._particulars.append(value.name)
            elif id(value) in met:
                words.append(f"#{met[id(value)][0]}")
            else:
                if not isinstance(value, tuple):
                    met[id(value)] = len(met), value
                parts = self._parts(value)
                kind = tf.Variable if isinstance(value, tf.Variable) else type(value)
                words.append(f"{kind.__module__}.{kind.__qualname__}:{len(parts)}")
                waiting += parts
        self.likeness = hashlib.sha256(repr(words).encode()).hexdigest()
        self.digest = hashlib.sha256(repr((self.likeness, self._particulars)).encode()).hexdigest()
        self._seen = list(itertools.chain(*self._views))

    def is_current(self) -> bool:
        now = list(itertools.chain(*self._views))
        is_same = len(now) == len(self._seen) and all(map(operator.is_, now, self._seen))
        return is_same and all(array.tobytes() == content for array, content in self._arrays)

    def _parts(self, value: Any) -> list[Any]:
        if isinstance(value, keras.Variable):
            return [value.value]
        if isinstance(value, tf.Variable):
            self.variables.append(value)
            self.is_portable &= not isinstance(value, tf.distribute.DistributedValues)
            return [repr(value.shape), value.dtype]
        if isinstance(value, np.ndarray):
            self._arrays.append((value, value.tobytes()))
            return [repr((value.shape, value.dtype)), hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, _COLLECTIONS):
            return self._watched(value)
        if isinstance(value, Mapping):
            return self._watched(value) + self._watched(value.values())
        if isinstance(value, _WRAPPERS):
            return [getattr(value, name, None) for name in _WRAPPED]
        if isinstance(value, _ONLY_FOR_TRAINING):
            return []
        if isinstance(value, type | types.FunctionType):
            self.is_portable &= _package(value) in _LIBRARIES
            code = self._of_class(value) if isinstance(value, type) else self._of_function(value)
            return [value.__module__, value.__qualname__, *code]
        if isinstance(value, keras.Layer):
            self._views.append(vars(value).values())
            own = own_attributes(value)
            read = sorted(own.keys() - _UNREAD)
            self._particulars.append(own.get("safe_in_half"))
            return [type(value), *read, *map(own.get, read)]
        slots = [n for cls in type(value).__mro__ for n in getattr(cls, "__slots__", ())]
        is_closed = isinstance(value, types.ModuleType | keras.KerasTensor)
        if is_closed or _package(type(value)) in _RESTLESS or not (slots or _attributes(value)):
            self.is_portable = False
            self._particulars.append(id(value))
            return [hashlib.sha256(value.numpy().tobytes()).digest()] if _has_value(value) else []
        in_slots = _Live(lambda: [getattr(value, name, None) for name in slots])
        return [type(value), _attributes(value), *self._watched(in_slots if slots else ())]

    def _of_class(self, cls: type) -> list[Any]:
        if _package(cls) in _LIBRARIES - {"tf_flowops"}:
            return []
        self._views.append(vars(cls).values())
        members = [v for n, v in vars(cls).items() if n == "__call__" or not n.endswith("__")]
        if _package(cls) == "tf_flowops":  # only what a user may have put there
            members = [v for v in members if isinstance(v, (*_PLAIN, types.FunctionType))]
        return [*members, *cls.__bases__]

    def _of_function(self, function: types.FunctionType) -> list[Any]:
        cells = [cell for cell in function.__closure__ or () if cell != types.CellType()]
        parts = self._watched(_Live(lambda: [cell.cell_contents for cell in cells]))
        if _package(function) in _LIBRARIES:
            return parts
        steps = list(_instructions(function.__code__))
        names = sorted({step.argval for step in steps if step.opname == "LOAD_GLOBAL"})
        parts += self._watched(_Live(functools.partial(map, function.__globals__.get, names)))
        names = sorted({step.argval for step in steps if step.opcode in dis.hasname})
        for part in parts:  # a module of settings, of which any attribute may be meant
            if isinstance(part, types.ModuleType) and _package(part) not in _LIBRARIES:
                found = self._watched(_Live(functools.partial(map, vars(part).get, names)))
                parts += [each for each in found if not any(each is old for old in parts)]
        return [id(function.__code__), function.__defaults__, function.__kwdefaults__, *parts]

    def _watched(self, view: Iterable[Any]) -> list[Any]:
        self._views.append(view)
        return list(view)


class _Live:
    def __init__(self, read: Callable[[], Iterable[Any]]) -> None:
        self._read = read

    def __iter__(self) -> Iterator[Any]:
        return iter(self._read())


def _has_value(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and hasattr(value, "numpy") and value.dtype.is_numeric


def _attributes(value: Any) -> Any:
    return getattr(value, "__dict__", None)


def _package(value: Any) -> str:
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__
    return str(name).partition(".")[0]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _instructions(inner)
