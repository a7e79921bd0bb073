"""Starts the `tf-flowops` command.

It lies outside the package because `import tf_flowops` loads TensorFlow and builds the library,
which is too late for their settings, too slow for `--help`, and no use in mending the library.
"""

import contextlib
import ctypes
import gc
import os
import re
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# What each command prints for --help, written by `make help`.
HELP = Path(__file__).with_name("help")
# TensorFlow and Keras import these wherever they are installed, which takes up to a second.
_OPTIONAL = ("jax", "matplotlib", "pandas", "scipy", "sklearn")
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # of glibc's malloc


def main() -> None:
    arguments = sys.argv[1:] or ["--help"]
    command = arguments[0]
    page = HELP / f"{'tf-flowops' if command == '--help' else command}.txt"
    if "--help" in arguments and page in HELP.iterdir():
        print(page.read_text(encoding="utf-8"), end="")
        return

    os.environ["KERAS_BACKEND"] = "tensorflow"
    if _onednn_crawls():
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    _keep_freed_memory()
    # Importing makes many objects that all stay, so looking for garbage only costs time.
    gc.disable()
    threading.Thread(target=_start_the_gpu_driver, daemon=True).start()
    _import_tensorflow()
    if command in ("info", "build"):
        from tf_flowops_launcher.upkeep import app

        app(arguments, prog_name="tf-flowops")
    try:
        from tf_flowops import cli
    except ImportError as error:
        sys.exit(f"tf-flowops: {error}")
    gc.freeze()
    gc.enable()
    cli.run()


def _onednn_crawls() -> bool:
    """Without AVX-512, it runs a model's convolutions a thousand times slower."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or ""
    features = Path("/proc/cpuinfo").read_text() if os.uname().machine == "x86_64" else "avx512vl"
    return bool(re.match("SSE|AVX$|AVX2", limit.upper())) or "avx512vl" not in features


def _keep_freed_memory() -> None:
    """Otherwise each frame gets new pages from the system, which takes as long as filling them."""
    sizes = {_M_TRIM_THRESHOLD: 512 << 20, _M_TOP_PAD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20}
    for setting, size in sizes.items():
        ctypes.CDLL(None).mallopt(setting, size)


def _start_the_gpu_driver() -> None:
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuInit(0)


def _import_tensorflow() -> None:
    hidden: dict[str, Any] = {name: None for name in _OPTIONAL if name not in sys.modules}
    sys.modules.update(hidden)
    with contextlib.nullcontext() if "TF_CPP_MIN_LOG_LEVEL" in os.environ else _quietly():
        import tensorflow  # noqa: F401
    for name in hidden:
        del sys.modules[name]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """TensorFlow's libraries write some notices as they load, before they read the log level."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with Path(os.devnull).open("w") as nowhere:
        terminal = os.dup(2)
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)
