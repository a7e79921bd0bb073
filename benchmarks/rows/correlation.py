"""Correlation at the sizes of FlowNetC and PWC-Net, then off the usual path."""

import dataclasses
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from benchmarks.row import Row, twins


def by_matrix_products(first: tf.Tensor, second: tf.Tensor, reach: int, step: int) -> tf.Tensor:
    """Multiplies whole rows and keeps the band, which beats shifting when C is large."""
    batch, height, width, channels = first.shape
    padded = tf.pad(second, [(0, 0), (reach, reach), (reach, reach), (0, 0)])
    shifts = np.arange(0, 2 * reach + 1, step)
    band = (np.arange(width)[:, None] * (width + 2 * reach + 1) + shifts).astype(np.int32)
    costs = []
    for top in shifts:
        products = tf.matmul(first, padded[:, top : top + height], transpose_b=True)
        costs.append(tf.gather(tf.reshape(products, [batch, height, -1]), band, axis=2))
    return tf.concat(costs, -1) / channels


def pairs_inside(height: int, width: int, options: dict[str, Any]) -> int:
    """How many pairs of pixels meet, leaving out displacements that point off the map."""
    defaults = {"max_displacement": 4, "displacement_stride": 1, "offset": 0}
    per_axis = (np.broadcast_to(options.get(name, value), 2) for name, value in defaults.items())
    pairs = 1
    for size, reach, step, offset in zip((height, width), *per_axis, strict=True):
        shifts = np.arange(-(reach // step), reach // step + 1) * step + offset
        pairs *= int(np.maximum(size - np.abs(shifts), 0).sum())
    return pairs


def rows(gpu: bool) -> Iterator[Row]:
    def row(name: str, shape: tuple[int, ...], options: dict[str, Any]) -> Row:
        batch, height, width, channels = shape = shape if gpu else (1, *shape[1:])
        return Row(
            "correlation",
            f"{name}: N{batch} {height}x{width} C{channels}",
            lambda: [tf.random.normal(shape), tf.random.normal(shape)],
            *twins("correlation", **options),
            features=(0, 1),
            operations=2 * batch * channels * pairs_inside(height, width, options),
        )

    wide = {"max_displacement": 20, "displacement_stride": 2}
    flownet = row("FlowNetC", (8, 48, 64, 256), wide)
    # The reference's 441 shifts are several times slower still, and take minutes to compile.
    products = partial(by_matrix_products, reach=20, step=2)
    yield dataclasses.replace(flownet, baselines={"matrix products": products})
    yield row("PWC level 2", (8, 96, 128, 32), {})
    yield row("PWC level 4", (8, 24, 32, 96), {})
    yield row("1080p/4", (1, 272, 480, 64), {})

    for channels in (3, 67, 196):
        yield row("odd", (1, 47, 155, channels), {})
    yield row("stereo", (4, 96, 312, 32), {"max_displacement": (0, 48), "offset": (0, -48)})
    yield row("8 groups", (4, 48, 64, 64), {"groups": 8})
    yield row("3x3 kernel", (4, 48, 64, 64), {"kernel_size": 3})
