"""`tf-flowops info`."""

import platform

import keras
import tensorflow as tf

import tf_flowops
from tf_flowops import _native


def info() -> None:
    """Shows the versions, the SIMD target, the state of CUDA and where the kernels are cached."""
    architectures = ", ".join(f"sm_{number}" for number in _native.cuda_architectures)
    facts = {
        "tf_flowops": tf_flowops.__version__,
        "TensorFlow": tf.__version__,
        "Keras": keras.__version__,
        "Python": platform.python_version(),
        "SIMD target": _native.simd_targets[-1],
        "CUDA kernels": architectures or f"none: {_native.why_no_cuda}",
        "GPUs": len(tf.config.list_physical_devices("GPU")),
        "Cache": _native.cache_folder(),
        "Library": _native.path,
    }
    for name, value in facts.items():
        print(f"{name:<14}{value}")
