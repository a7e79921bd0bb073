"""`tf-flowops info` and `tf-flowops build`, which work while the package cannot be imported."""

import importlib.util
import platform
import re
import runpy
import sys
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.command()
def info() -> None:
    """Shows the versions and the state of the library."""
    import keras
    import tensorflow as tf

    def show(name: str, value: object) -> None:
        print(f"{name:<14}{value}", flush=True)

    show("tf_flowops", re.findall(r'__version__ = "(.+)"', _package_file().read_text())[0])
    show("TensorFlow", tf.__version__)
    show("Keras", keras.__version__)
    show("Python", platform.python_version())
    show("GPUs", len(tf.config.list_physical_devices("GPU")))
    try:
        from tf_flowops import _native

        architectures = ", ".join(f"sm_{number}" for number in _native.cuda_architectures)
        show("SIMD target", _native.simd_targets[-1])
        show("CUDA kernels", architectures or f"none: {_native.why_no_cuda}")
        show("Library", _native.path)
        show("Cache", _native.cache_folder())
    except ImportError as error:
        show("Problem", error)
        sys.exit(1)


@app.command()
def build(
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The folder to name in TF_FLOWOPS_LIBRARY.")
    ],
    cuda_arch: Annotated[
        str | None, typer.Option(help="Such as 80,90. Without it, only CPU kernels are built.")
    ] = None,
) -> None:
    """Builds the library ahead of time."""
    architectures = [f"--cuda-arch={cuda_arch}"] if cuda_arch else []
    # A wheel carries the script inside the package; a checkout has it one level up.
    scripts = (folder / "build_ops.py" for folder in _package_file().parents)
    script = runpy.run_path(str(next(filter(Path.exists, scripts))))
    script["main"]([f"--output={output}", *architectures])


def _package_file() -> Path:
    spec = importlib.util.find_spec("tf_flowops")
    assert spec and spec.origin
    return Path(spec.origin)
