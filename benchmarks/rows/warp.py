"""The backward warp of frames, features and volumes, then with flow that defeats caches."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from benchmarks.row import Row, converging_flow, noisy_flow, smooth_flow, twins

FRAME, FEATURES = (1, 1080, 1920, 3), (4, 256, 448, 64)
VOLUME, VOLUME_FEATURES = (1, 160, 192, 224, 1), (1, 64, 96, 128, 32)


def smooth_volume_flow(batch: int, depth: int, height: int, width: int) -> tf.Tensor:
    """Uniform within ±5 at nodes 16 voxels apart, so that it is as steep as `smooth_flow`."""
    slices = depth // 16 + 1
    nodes = tf.random.uniform([batch * slices, height // 16 + 1, width // 16 + 1, 3], -5, 5)
    planes = tf.reshape(tf.image.resize(nodes, [height, width]), [batch, slices, -1, 3])
    flow = tf.image.resize(planes, [depth, height * width])
    return tf.reshape(flow, [batch, depth, height, width, 3])


def by_four_gathers(image: tf.Tensor, flow: tf.Tensor) -> tf.Tensor:
    """The plain warp alone, for finite flow, with one mask for each tap and none for each axis."""
    batch, height, width, channels = image.shape
    pixels, whole = tf.reshape(image, [-1, channels]), tf.floor(flow)
    across, down = tf.unstack(flow - whole, axis=-1)
    dx, dy = tf.unstack(tf.cast(whole, tf.int32), axis=-1)
    left, top = tf.range(width) + dx, tf.range(height)[:, None] + dy
    image_top = tf.range(batch)[:, None, None] * height
    taps = []
    for (y, y_weight), (x, x_weight) in itertools.product(
        [(top, 1 - down), (top + 1, down)], [(left, 1 - across), (left + 1, across)]
    ):
        row, column = tf.clip_by_value(y, 0, height - 1), tf.clip_by_value(x, 0, width - 1)
        weight = y_weight * x_weight * tf.cast((row == y) & (column == x), tf.float32)
        values = tf.gather(pixels, (image_top + row) * width + column)
        taps.append(tf.cast(weight, image.dtype)[..., None] * values)
    return tf.add_n(taps)


def rows(gpu: bool) -> Iterator[Row]:
    def row(
        name: str,
        shape: tuple[int, ...],
        flow: Callable[..., Any],
        watched: list[int] | None = None,
        **options: str,
    ) -> Row:
        batch, *sides, channels = shape = shape if gpu else (1, *shape[1:])
        ours, baselines = twins("backward_warp", **options)
        is_plain = len(sides) == 2 and not options
        return Row(
            "backward_warp",
            f"{name}: N{batch} {'x'.join(map(str, sides))} C{channels}",
            lambda: [tf.random.normal(shape), flow(batch, *sides)],
            ours,
            baselines | ({"four gathers": by_four_gathers} if is_plain else {}),
            watched=watched,
        )

    yield row("frame", FRAME, smooth_flow)
    yield row("features", FEATURES, smooth_flow)
    yield row("bicubic frame", FRAME, smooth_flow, interpolation="bicubic")
    yield row("bicubic features", FEATURES, smooth_flow, interpolation="bicubic")
    yield row("volume", VOLUME, smooth_volume_flow)
    yield row("volume features", VOLUME_FEATURES, smooth_volume_flow)
    yield row("nearest frame", FRAME, smooth_flow, interpolation="nearest")
    yield row("reflected frame", FRAME, smooth_flow, border="reflect")
    alone = "flow gradient alone"
    yield row(alone, FRAME, smooth_flow, watched=[1])
    yield row(alone, FEATURES, smooth_flow, watched=[1])

    yield row("odd", (1, 47, 155, 67), smooth_flow)
    yield row("noisy flow", FRAME, noisy_flow)
    yield row("many to one", FRAME, converging_flow)
