"""Deformable 3x3 convolution with a mask, as video restoration and detectors use it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import tensorflow as tf

from benchmarks.row import Row, noisy_flow, smooth_flow, twins

TAPS = 9
VIDEO = (1, 180, 320, 128)


def rows(gpu: bool) -> Iterator[Row]:
    def row(
        name: str,
        shape: tuple[int, ...],
        filters: int,
        offset_groups: int,
        flow: Callable[..., Any] = partial(smooth_flow, reach=2.5, spacing=8),  # noqa: B008
    ) -> Row:
        *pixels, channels = shape if gpu else (1, *shape[1:])
        slots = offset_groups * TAPS

        def inputs() -> list[tf.Tensor]:
            """Each tap of each offset group has a field of its own."""
            fields = tf.reshape(flow(slots * pixels[0], *pixels[1:]), [slots, *pixels, 2])
            offsets = tf.reshape(tf.transpose(fields, [1, 2, 3, 0, 4]), [*pixels, 2 * slots])
            kernel = tf.random.normal([3, 3, channels, filters])
            mask = tf.random.uniform([*pixels, slots])
            return [tf.random.normal([*pixels, channels]), offsets, kernel, mask]

        return Row(
            "deform_conv2d",
            "{}: N{} {}x{} C{}→{}, G{}".format(name, *pixels, channels, filters, offset_groups),
            inputs,
            *twins("deform_conv2d", padding="same"),
            operations=2 * math.prod(pixels) * TAPS * channels * filters,
        )

    yield row("video", VIDEO, 64, 16)
    yield row("small maps", (8, 64, 64, 64), 64, 8)
    yield row("detection", (2, 50, 76, 256), 256, 1)
    yield row("odd", (1, 47, 155, 67), 67, 1)
    if gpu:
        yield row("noisy offsets", VIDEO, 64, 16, noisy_flow)
