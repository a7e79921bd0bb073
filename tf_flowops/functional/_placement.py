"""A guess, while tracing, at where an op will run. Only speed may depend on it."""

import tensorflow as tf

from tf_flowops import _native


def is_bound_for_gpu(tensor: tf.Tensor) -> bool:
    return bool(
        _native.cuda_architectures
        and tf.config.get_visible_devices("GPU")
        and tf.DeviceSpec.from_string(tensor.device).device_type != "CPU"
    )
