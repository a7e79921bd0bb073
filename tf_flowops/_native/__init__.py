"""Loads the native library, building it first if need be."""

import ctypes
import importlib.util
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._native import gpus


def _import_build_script() -> ModuleType:
    package = Path(__file__).parents[1]
    # A wheel carries the script inside the package; a checkout has it one level up.
    folder = package if (package / "build_ops.py").exists() else package.parent
    spec = importlib.util.spec_from_file_location("tf_flowops._build", folder / "build_ops.py")
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _find_library() -> tuple[Any, str]:
    """The library, and why it has no CUDA kernels if it has none."""
    library = cuda = None
    if prebuilt := os.environ.get("TF_FLOWOPS_LIBRARY"):
        library = _build.built_library(Path(prebuilt))
        if library.cuda_architectures:
            return library, ""
    try:
        visible = gpus.visible_gpus()
        if library:
            wanted = ",".join(map(str, visible.architectures))
            reason = _warn(
                f"{prebuilt} was built without CUDA kernels. Build it again with "
                f"--cuda-arch {wanted}, or unset TF_FLOWOPS_LIBRARY."
            )
        else:
            cuda = _build.find_nvcc(visible.architectures, visible.driver, visible.doubtful)
            reason = ""
    except gpus.NoGpuError as error:
        reason = str(error)
    except (gpus.SilentDriverError, _build.NoNvccError) as error:
        reason = _warn(str(error))
    return library or _build.cached_library(_build.Builder(cuda)), reason


def _warn(reason: str) -> str:
    warnings.warn(f"tf_flowops runs on the CPU, not on your GPU: {reason}", stacklevel=3)
    return reason


def _load(library: Path) -> Any:
    try:
        return tf.load_op_library(str(library))
    except tf.errors.NotFoundError as error:
        raise _build.BuildError(
            f"tf_flowops could not load {library}: {error.message}. Build it on a system like this "
            "one, and keep it on a disk that is not mounted noexec. If the compiler is conda's, "
            "put its lib folder on LD_LIBRARY_PATH."
        ) from None


if keras.backend.backend() != "tensorflow":
    raise ImportError(
        f"tf_flowops needs Keras's TensorFlow backend, but Keras uses {keras.backend.backend()!r}. "
        "Set KERAS_BACKEND=tensorflow."
    )

_build = _import_build_script()
_found, why_no_cuda = _find_library()
path: Path = _found.path
cache_folder = _build.cache_folder  # a function, since a prebuilt library needs no cache
cuda_architectures: tuple[int, ...] = _found.cuda_architectures
_native_ops = _load(path)
# Only `models` sets this, to run the `reference` twins in one thread.
ops_in_use: ContextVar[ModuleType] = ContextVar("ops_in_use", default=_native_ops)


class _RawOps:
    def __getattr__(self, name: str) -> Any:
        return getattr(ops_in_use.get(), name)

    def __dir__(self) -> list[str]:
        return dir(ops_in_use.get())


raw_ops = _RawOps()

_symbols = ctypes.CDLL(str(path))
# The instruction sets that this processor can run, narrowest first. The last is in use.
simd_targets: list[str] = list(_build.SIMD_TARGETS)[: _symbols.flowops_best_target() + 1]


def use_simd_target(name: str) -> None:
    """Makes the CPU kernels use one of `simd_targets`, for tests and benchmarks."""
    _symbols.flowops_use_target(simd_targets.index(name))


@contextmanager
def watch_kernels(force: str = "") -> Iterator[list[str]]:
    """For tests and benchmarks. At its end, the list names the kernels that the ops chose.

    An op takes the kernel `force`, such as "correlation/direct", wherever that can run. A function
    that XLA compiles must be compiled and run under the same `force`, which sizes its scratch.
    """
    chosen: list[str] = []
    _symbols.flowops_chosen_kernels.restype = ctypes.c_char_p
    _symbols.flowops_watch_kernels(force.encode())
    try:
        yield chosen
    finally:
        chosen += _symbols.flowops_chosen_kernels().decode().splitlines()


def is_forced(kernel: str) -> bool:
    """For a kernel that is chosen while a graph is traced."""
    return bool(_symbols.flowops_is_forced(kernel.encode()))


def supports_jit() -> bool:
    """Whether XLA can compile our ops for the device that Keras will pick."""
    return bool(cuda_architectures) or not tf.config.get_visible_devices("GPU")
