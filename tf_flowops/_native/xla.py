"""TensorFlow's settings for a GPU: quick compilation, CUDA graphs, and caches on disk."""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops import _native
from tf_flowops._native import tf_internals

_CACHE_BYTES = 2 << 30
_HEADER_BYTES = 512
_NUMBERS_PER_TRACE = 1 << 19
_CACHE_FLAG = "tf_xla_persistent_cache_directory"
_QUICK = {
    "xla_gpu_experimental_enable_fusion_autotuner": "false",
    "xla_gpu_enable_triton_gemm": "false",
    # This takes cuDNN's first choice for each convolution, where XLA would time them all.
    "xla_gpu_exclude_nondeterministic_ops": "true",
}
_CUDA_GRAPHS = {
    "xla_gpu_enable_command_buffer": "+CONVOLUTION",
    "xla_gpu_graph_min_graph_size": "1",
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
}
# XLA keeps a flag's value when the flag goes, so each is undone by setting it again.
_UNDONE = {
    "xla_gpu_experimental_enable_fusion_autotuner": "true",
    "xla_gpu_enable_triton_gemm": "true",
    "xla_gpu_exclude_nondeterministic_ops": "false",
    "xla_gpu_enable_command_buffer": "-CONVOLUTION",
    "xla_gpu_graph_min_graph_size": "5",
    "xla_gpu_command_buffer_scheduling_mode": "LHS",
}

_flags_lock = threading.RLock()
_tuned = False
_programs: Path | None = None  # the folder in which XLA keeps them
_first_runs_lock = threading.Lock()
_first_runs: list[dict[str, str]] = []  # the variables that each one under way has set


def tune_xla() -> None:
    """Makes XLA compile quickly for a GPU, use CUDA graphs, and keep its programs on disk.

    It adds to `XLA_FLAGS` and `TF_XLA_FLAGS` the flags that this TensorFlow knows and that you
    have not set. They hold for everything that the process compiles afterwards. TensorFlow opens
    its cache only once, so the cache is used only if nothing has been compiled before the call.
    Without a GPU it does nothing.
    """
    global _tuned, _programs
    with _flags_lock:
        if _tuned or not tf.config.get_visible_devices("GPU"):
            return
        _tuned = True
        _add_flags("XLA_FLAGS", _known_flags())
        tf_internals.reread_xla_flags()
        if _programs := _cache_folder():
            flags = {_CACHE_FLAG: str(_programs), "tf_xla_persistent_cache_device_types": "GPU"}
            _add_flags("TF_XLA_FLAGS", flags)
            tf_internals.reread_cache_flags()
        for name, value in _kernel_cache().items():
            os.environ.setdefault(name, value)
        tf_internals.when_devices_open(_start_cudnn)


def is_on_disk(name: str) -> bool:
    """Whether XLA has kept its program for the function of that name."""
    for path in _programs.glob("*.pb") if _programs else ():
        with contextlib.suppress(OSError), path.open("rb") as file:
            if name.encode() in file.read(_HEADER_BYTES):
                return True
    return False


def _start_cudnn() -> None:
    """XLA starts cuDNN as it compiles, which it does not do for a program from the disk's cache.

    That would be left to the first convolution, which runs while a CUDA graph is being recorded,
    and there cuDNN cannot start.
    """
    for gpu in tf.config.list_logical_devices("GPU"):
        with tf_internals.eager_mode(), tf.device(gpu.name), quick_first_run():
            tf.nn.conv2d(tf.zeros([1, 8, 8, 8]), tf.zeros([3, 3, 8, 8]), 1, "VALID")


@contextlib.contextmanager
def quick_compilation() -> Iterator[None]:
    """Gives what is compiled inside the flags of `tune_xla`, and then undoes them."""
    if _tuned or not tf.config.get_visible_devices("GPU"):
        yield
        return
    with _flags_lock:
        flags = _known_flags()
        _show_xla(flags)
        try:
            yield
        finally:
            _show_xla({name: _UNDONE[name] for name in flags})


@contextlib.contextmanager
def quick_first_run(nodes: Iterable[Any] = (), device: str = "") -> Iterator[None]:
    """For a graph on a GPU. Each setting saves seconds, and holds until the last such run ends.

    The graph would load its nodes' kernels one after another, so other threads load them meanwhile.
    """
    if not tf.config.get_visible_devices("GPU"):
        yield
        return
    with _first_runs_lock:
        # cuDNN's first choice for each convolution, in place of timing them all.
        wanted = {"TF_CUDNN_USE_AUTOTUNE": "0"} | _kernel_cache()
        own = {name: value for name, value in wanted.items() if name not in os.environ}
        own |= _first_runs[0] if _first_runs else {}
        _first_runs.append(own)
        os.environ.update(own)
    try:
        threads = ThreadPoolExecutor()
        for kernel in _kernels(nodes):
            threads.submit(_run_once, device, *kernel)
        threads.shutdown(wait=False)
        yield
    finally:
        with _first_runs_lock:
            _first_runs.remove(own)
            for name in () if _first_runs else own:
                os.environ.pop(name, None)


def _kernels(nodes: Iterable[Any]) -> set[tuple[str, int, int]]:
    """The name, type and number of inputs of convolutions, and of TensorFlow's plainest ops."""
    return {
        (node.op, node.attr["T"].type, sum(name[0] != "^" for name in node.input))
        for node in nodes
        if node.op == "Conv2D" or (list(node.attr) == ["T"] and hasattr(tf.raw_ops, node.op))
    }


def _run_once(device: str, op: str, dtype: int, count: int) -> None:
    """An op that refuses these inputs is left to the graph."""
    with tf.device(device):
        ones = tf.constant(np.ones([1, 1, 8, 8], tf.as_dtype(dtype).as_numpy_dtype))
        if op == "Conv2D":  # by one pixel, which starts cuBLAS
            tf.nn.conv2d(ones, ones, 1, "VALID")
        else:
            tf_internals.execute(op, 1, [ones] * count, "T", dtype)


@functools.cache
def _kernel_cache() -> dict[str, str]:
    """TensorFlow compiles many kernels for a GPU, such as the sigmoid, at their first use."""
    with contextlib.suppress(OSError, ImportError):
        return {"TF_JIT_CACHE_DIR": str(_writable_folder("kernels"))}
    return {}


def settle_trace_number() -> None:
    """Lets the next process find the program that is being traced in XLA's cache.

    The cache's key holds a number that also counts every tensor made so far. This rounds it
    up, so no other thread may make tensors from now until the trace has ended.
    """
    tf_internals.round_up_trace_number(_NUMBERS_PER_TRACE)


def _show_xla(flags: dict[str, str]) -> None:
    """Sets the flags that the user has not, and leaves the environment as it was."""
    before = os.environ.get("XLA_FLAGS")
    _add_flags("XLA_FLAGS", flags)
    tf_internals.reread_xla_flags()
    os.environ.pop("XLA_FLAGS")
    os.environ.update({} if before is None else {"XLA_FLAGS": before})


@functools.cache
def suggest_tuning() -> None:
    """Names `tune_xla` in one line, once, if it would help."""
    if not _tuned and tf.config.get_visible_devices("GPU"):
        print(
            "tf_flowops: XLA may compile for minutes. Call tf_flowops.tune_xla() first to "
            "shorten that.",
            file=sys.stderr,
        )


def _known_flags() -> dict[str, str]:
    """An unknown flag or value aborts the process, so TensorFlow's own header is asked."""
    header = Path(tf.sysconfig.get_include(), "xla", "xla.pb.h").read_text()
    wanted = _QUICK | (_CUDA_GRAPHS if "CommandBufferCmdType_CONVOLUTION" in header else {})
    return {name: value for name, value in wanted.items() if f" clear_{name}()" in header}


def _add_flags(variable: str, flags: dict[str, str]) -> None:
    given = os.environ.get(variable, "").strip()
    if given and not given.startswith("-"):  # it names a file, which then holds all the flags
        return
    taken = re.findall(r"--(\w+)", given)
    added = [f"--{name}={_quoted(value)}" for name, value in flags.items() if name not in taken]
    os.environ[variable] = " ".join([given, *added]).strip()


def _quoted(value: str) -> str:
    return (
        value
        if re.fullmatch(r"[\w,./+-]+", value)
        else '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    )


def _cache_folder() -> Path | None:
    """A folder for programs of this library, TensorFlow, cuDNN, GPU and flags."""
    library = _native.path.stat()
    ours = str(_native.path), library.st_size, library.st_mtime_ns
    try:
        folder = _writable_folder("xla", ours, _cudnn_version(), os.environ["XLA_FLAGS"])
    except (OSError, ImportError) as error:
        warnings.warn(f"tf_flowops cannot keep compiled programs: {error}", stacklevel=3)
        return None
    drop_oldest(folder.parent.glob("*/*.pb"), _CACHE_BYTES)
    return folder


def _writable_folder(kind: str, *identity: object) -> Path:
    """In the cache, for this TensorFlow and these GPUs."""
    gpus = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    identity += (tf.__version__, tf.version.GIT_VERSION, *gpus)
    folder = (
        _native.cache_folder() / kind / hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "writable").touch()  # XLA fails where it cannot store a program
    return folder


def _cudnn_version() -> int | None:
    major = tf.sysconfig.get_build_info().get("cudnn_version")
    with contextlib.suppress(OSError):
        return ctypes.CDLL(f"libcudnn.so.{major}").cudnnGetVersion()
    return None


def drop_oldest(files: Iterable[Path], most_bytes: int) -> None:
    with contextlib.suppress(FileNotFoundError):  # another process is doing the same
        total = 0
        for file in sorted(files, key=os.path.getmtime, reverse=True):
            total += file.stat().st_size
            if total > most_bytes:
                file.unlink()
