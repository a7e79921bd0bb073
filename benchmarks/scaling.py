"""How many times longer each op takes on ten times the pixels."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import tensorflow as tf
import typer

import tf_flowops
from benchmarks import table
from benchmarks.row import Row, smooth_flow
from benchmarks.rows.prroi_pool import STRIDE, proposals
from benchmarks.rows.sparse_conv import function_row
from benchmarks.trial import Settings, Trial
from tf_flowops._core.fields import pixel_grid


def rows(height: int, width: int) -> Iterator[Row]:
    """Frames have this size, and features a quarter of each side."""
    frame, features = (1, height, width), (1, height // 4, width // 4)

    def row(op: str, case: str, inputs: Any, **options: Any) -> Row:
        return Row(op, case, inputs, partial(getattr(tf_flowops, op), **options), {})

    def noise(pixels: tuple[int, ...], *channels: int) -> list[tf.Tensor]:
        return [tf.random.normal([*pixels, count]) for count in channels]

    def lookup(first: tf.Tensor, second: tf.Tensor, coords: tf.Tensor) -> tf.Tensor:
        return tf_flowops.CorrelationPyramid(first, second)(coords)

    flows = {"smooth": smooth_flow(*frame), "all to one": 8.5 - pixel_grid(height, width)[None]}
    for case, flow in flows.items():
        image, metric = noise(frame, 3, 1)
        yield row("backward_warp", case, partial(list, [image, flow]))
        yield row("softsplat", case, partial(list, [image, flow, metric]), mode="softmax")
        yield row("forward_warp", case, partial(list, [flow]))
    yield row("downsample", "C3", lambda: noise(frame, 3))
    yield row("correlation", "C64", lambda: noise(features, 64, 64))
    yield row("convex_upsample", "factor 4", lambda: noise(features, 2, 144), factor=4)
    boxes = proposals(1, height * width // 2048, *features[1:], (32, 512))
    pooling = {"output_size": 7, "spatial_scale": 1 / STRIDE}
    yield row("prroi_pool", "C64", lambda: [*noise(features, 64), boxes], **pooling)
    coords = pixel_grid(*features[1:]) + smooth_flow(*features, reach=2.5, spacing=8)
    yield Row("CorrelationPyramid", "C64", lambda: [*noise(features, 64, 64), coords], lookup, {})
    yield function_row("3x3", (*features, 64), 90)


def main() -> None:
    """From 512×768 to 1600×2456. The ratios are of the forward pass / both passes."""
    settings = Settings(gpu=bool(tf.config.list_physical_devices("GPU")), baselines=False)
    lines = []
    for pair in zip(rows(512, 768), rows(1600, 2456), strict=True):
        small, large = (Trial(row, settings).time().timings["ours"] for row in pair)
        ratios = (b.milliseconds / a.milliseconds for a, b in zip(small, large, strict=True))
        times = (table.cell(timing.milliseconds for timing in both) for both in (small, large))
        lines.append([pair[0].op, pair[0].case, *times, table.cell(ratios, "×")])
    print(table.markdown(["op", "case", "small", "large", "ratio"], lines))


if __name__ == "__main__":
    typer.run(main)
