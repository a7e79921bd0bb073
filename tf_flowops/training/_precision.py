"""The float types in which a run computes."""

import tensorflow as tf

POLICIES = {"float32": "float32", "bfloat16": "mixed_bfloat16", "float16": "mixed_float16"}


def gpus_have_bfloat16() -> bool:
    gpus = tf.config.get_visible_devices("GPU")
    details = map(tf.config.experimental.get_device_details, gpus)
    return min((gpu.get("compute_capability", (0, 0)) for gpu in details), default=(0, 0)) >= (8, 0)


def policy(precision: str | None) -> str:
    """Keras's name for a recipe's precision."""
    return POLICIES[precision or ("bfloat16" if gpus_have_bfloat16() else "float32")]
