"""The rows of `--scaling`: each op at one size, and on ten times the pixels."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

import tf_flowops
from benchmarks.row import Row, smooth_flow
from benchmarks.rows.prroi_pool import STRIDE, proposals
from benchmarks.rows.sparse_conv import function_row
from tf_flowops._core.fields import pixel_grid

SIZES = ((512, 768), (1600, 2456))


def rows() -> Iterator[Row]:
    for height, width in SIZES:
        for row in _rows_at(height, width):
            yield replace(row, case=f"{row.case}: {height}x{width}")


def _rows_at(height: int, width: int) -> Iterator[Row]:
    """Frames have this size, and features a quarter of each side."""
    frame, features = (1, height, width), (1, height // 4, width // 4)

    def row(op: str, case: str, *inputs: Callable[[], tf.Tensor], **options: Any) -> Row:
        function = lookup if op == "CorrelationPyramid" else getattr(tf_flowops, op)
        return Row(op, case, lambda: [draw() for draw in inputs], partial(function, **options), {})

    def noise(pixels: tuple[int, ...], *channels: int) -> list[Callable[[], tf.Tensor]]:
        return [partial(tf.random.normal, [*pixels, count]) for count in channels]

    def lookup(first: tf.Tensor, second: tf.Tensor, coords: tf.Tensor) -> tf.Tensor:
        return tf_flowops.CorrelationPyramid(first, second)(coords)

    def coords() -> tf.Tensor:
        return pixel_grid(*features[1:]) + smooth_flow(*features, reach=2.5, spacing=8)

    image, metric = noise(frame, 3, 1)
    for case, flow in (
        ("smooth flow", partial(smooth_flow, *frame)),
        ("all to one pixel", lambda: 8.5 - pixel_grid(height, width)[None]),
    ):
        yield row("backward_warp", case, image, flow)
        yield row("softsplat", case, image, flow, metric, mode="softmax")
        yield row("forward_warp", case, flow)
    yield row("downsample", "C3", image)
    yield row("correlation", "C64", *noise(features, 64, 64))
    yield row("convex_upsample", "factor 4", *noise(features, 2, 144), factor=4)
    boxes = partial(proposals, 1, height * width // 2048, *features[1:], (32, 512))
    pooling = {"output_size": 7, "spatial_scale": 1 / STRIDE}
    yield row("prroi_pool", "C64", *noise(features, 64), boxes, **pooling)
    yield row("CorrelationPyramid", "C64", *noise(features, 64, 64), coords)
    yield replace(function_row("3x3", (*features, 64), 90), case="3x3, 90% sparse, C64")
