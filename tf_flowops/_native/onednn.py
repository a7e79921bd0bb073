"""Keeps convolutions away from oneDNN where it would run them a thousand times slower."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import keras
import tensorflow as tf

from tf_flowops import _native
from tf_flowops._native import tf_internals

_as_images = ContextVar("as_images", default=False)


def crawls() -> bool:
    """Without AVX-512, a convolution by a variable takes its reference kernel."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or os.environ.get("DNNL_MAX_CPU_ISA") or ""
    is_held_back = bool(re.match("SSE|AVX$|AVX2", limit.upper()))
    return tf_internals.uses_onednn() and (is_held_back or "avx512" not in _native.simd_targets)


def spare(layer: keras.layers.Conv2D | keras.layers.Conv2DTranspose) -> None:
    """Where it `crawls`, the layer takes images as volumes, for which oneDNN has quick kernels."""
    if crawls() and not tf.config.get_visible_devices("GPU"):
        layer.call = functools.partial(_as_volumes, layer)


@contextlib.contextmanager
def as_images() -> Iterator[None]:
    """For a trace that oneDNN will not run, since all else is quicker with images."""
    token = _as_images.set(True)
    try:
        yield
    finally:
        _as_images.reset(token)


def _as_volumes(layer: Any, images: tf.Tensor) -> tf.Tensor:
    is_exported = not tf.executing_eagerly() and tf_internals.is_saving()
    is_compiled = _as_images.get() or tf_internals.enclosing_xla_context()
    if is_exported or is_compiled or layer.compute_dtype != "float32":
        return type(layer).call(layer, images)
    convolve = (
        keras.ops.conv if isinstance(layer, keras.layers.Conv2D) else keras.ops.conv_transpose
    )
    volumes = convolve(
        tf.expand_dims(images, 1),
        tf.expand_dims(layer.kernel, 0),
        (1, *layer.strides),
        layer.padding,
        data_format="channels_last",
        dilation_rate=(1, *layer.dilation_rate),
    )
    results = tf.squeeze(volumes, 1)
    return layer.activation(results + layer.bias if layer.use_bias else results)
