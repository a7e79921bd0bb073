"""The backward warp of a frame and of features, then with flow that defeats caches."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from benchmarks.row import Row, converging_flow, noisy_flow, smooth_flow, twins

FRAME, FEATURES = (1, 1080, 1920, 3), (4, 256, 448, 64)


def rows(gpu: bool) -> Iterator[Row]:
    def row(name: str, shape: tuple[int, ...], flow: Callable[..., Any], **figures: Any) -> Row:
        batch, height, width, channels = shape = shape if gpu else (1, *shape[1:])
        return Row(
            "backward_warp",
            f"{name}: N{batch} {height}x{width} C{channels}",
            lambda: [tf.random.normal(shape), flow(batch, height, width)],
            *twins("backward_warp"),
            **figures,
        )

    yield row("frame", FRAME, smooth_flow, peer=(0.030, 0.152), floor=(0.022, 0.036))
    yield row("features", FEATURES, smooth_flow, peer=(0.091, 0.652), floor=(0.079, 0.119))
    alone = "flow gradient alone"
    yield row(alone, FRAME, smooth_flow, watched=[1], peer=(0.030, 0.042), floor=(0.022, 0.028))
    yield row(alone, FEATURES, smooth_flow, watched=[1], peer=(0.091, 0.116), floor=(0.079, 0.080))

    yield row("odd", (1, 47, 155, 67), smooth_flow)
    yield row("noisy flow", FRAME, noisy_flow)
    yield row("many to one", FRAME, converging_flow)
