"""Sparse convolution against the dense one: as a function, by sparsity, and as a layer."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import tf_flowops
from benchmarks.row import Row

SMALL, LARGE = (32, 28, 28, 256), (8, 96, 128, 128)

Shape = tuple[int, int, int, int]


def case(name: str, shape: Shape, percent: int) -> str:
    return "{}, {}% sparse: N{} {}x{} C{}".format(name, percent, *shape)


def operations(shape: Shape, percent: int, size: int = 3) -> float:
    return 2 * math.prod(shape) * shape[3] * size**2 * (1 - percent / 100)


def function_row(name: str, shape: Shape, percent: int, size: int = 3, **options: Any) -> Row:
    """Each side gets the gradient of its own form of the weights."""
    options["padding"] = "SAME"

    @functools.cache
    def weights() -> tuple[tf.Tensor, tf_flowops.SparseKernel]:
        random, kernel_shape = np.random.default_rng(0), (size, size, shape[3], shape[3])
        kept = random.random(kernel_shape) >= percent / 100
        dense = tf.constant(random.normal(size=kernel_shape) * kept, tf.float32)
        return dense, tf_flowops.SparseKernel.from_dense(dense)

    # identity_n gives the unused form a gradient of zeros, where a tape would give None.
    def ours(image: tf.Tensor, values: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        sparse = weights()[1].with_values(tf.identity_n([values, kernel])[0])
        return tf_flowops.sparse_conv2d(image, sparse, **options)

    def dense(image: tf.Tensor, values: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return tf.nn.conv2d(image, tf.identity_n([values, kernel])[1], **{"strides": 1, **options})

    return Row(
        "sparse_conv2d",
        case(name, shape, percent),
        lambda: [tf.random.normal(shape), weights()[1].values, weights()[0]],
        ours,
        {"tf.nn.conv2d": dense},
        features=(0, 2),
        operations=operations(shape, percent, size) / options.get("strides", 1) ** 2,
    )


def layer_row(shape: Shape, percent: int) -> Row:
    """The layer, which chooses its own way, beside Conv2D."""

    @functools.cache
    def layers(dtype: tf.DType) -> list[Callable[..., tf.Tensor]]:
        policy = "float32" if dtype == tf.float32 else f"mixed_{dtype.name}"
        options: dict[str, Any] = {"padding": "same", "activation": "relu", "dtype": policy}
        pruned = tf_flowops.layers.SparseConv2D(shape[3], 3, sparsity=percent / 100, **options)
        dense = keras.layers.Conv2D(shape[3], 3, **options)
        pruned.build(shape)
        dense.build(shape)
        return [pruned, dense]

    return Row(
        "SparseConv2D",
        case("the layer", shape, percent),
        lambda: [tf.random.normal(shape)],
        lambda image: layers(image.dtype)[0](image),
        {"Conv2D": lambda image: layers(image.dtype)[1](image)},
        operations=operations(shape, percent),
        linear=True,
    )


def rows(gpu: bool) -> Iterator[Row]:
    small, large = (shape if gpu else (1, *shape[1:]) for shape in (SMALL, LARGE))
    yield function_row("3x3", small, 90)
    yield function_row("3x3", large, 90)
    for percent in (80, 95, 98, 99) if gpu else (50, 70, 80, 95, 98):
        yield function_row("3x3", small, percent)
    yield function_row("odd", (1, 47, 155, 67), 90)
    yield function_row("1x1", large, 90, size=1)
    yield function_row("stride 2", large, 90, strides=2)
    if not gpu:  # where the layer runs the dense convolution itself
        yield from (layer_row(shape, percent) for shape in (SMALL, LARGE) for percent in (90, 50))
