"""The backward warp of a frame and of features, then with flow that defeats caches."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from benchmarks.row import Row, converging_flow, noisy_flow, smooth_flow, twins

FRAME, FEATURES = (1, 1080, 1920, 3), (4, 256, 448, 64)


def rows(gpu: bool) -> Iterator[Row]:
    def row(name: str, shape: tuple[int, ...], flow: Callable[..., Any], **options: Any) -> Row:
        batch, height, width, channels = shape = shape if gpu else (1, *shape[1:])
        return Row(
            "backward_warp",
            f"{name}: N{batch} {height}x{width} C{channels}",
            lambda: [tf.random.normal(shape), flow(batch, height, width)],
            *twins("backward_warp"),
            **options,
        )

    yield row("frame", FRAME, smooth_flow)
    yield row("features", FEATURES, smooth_flow)
    alone = "flow gradient alone"
    yield row(alone, FRAME, smooth_flow, watched=[1])
    yield row(alone, FEATURES, smooth_flow, watched=[1])

    yield row("odd", (1, 47, 155, 67), smooth_flow)
    yield row("noisy flow", FRAME, noisy_flow)
    yield row("many to one", FRAME, converging_flow)
