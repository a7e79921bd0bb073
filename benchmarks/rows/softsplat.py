"""Softmax splatting of a frame and of features, then with flow that scatters or converges."""

from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

from benchmarks.row import Row, converging_flow, noisy_flow, smooth_flow, twins
from benchmarks.rows.warp import FEATURES, FRAME


def rows(gpu: bool) -> Iterator[Row]:
    def row(name: str, shape: tuple[int, ...], flow: Callable[..., Any]) -> Row:
        *pixels, channels = shape if gpu else (1, *shape[1:])

        def inputs() -> list[tf.Tensor]:
            image, metric = (tf.random.normal([*pixels, size]) for size in (channels, 1))
            return [image, flow(*pixels), metric]

        case = "{}: N{} {}x{} C{}".format(name, *pixels, channels)
        return Row("softsplat", case, inputs, *twins("softsplat", mode="softmax"))

    yield row("frame", FRAME, smooth_flow)
    yield row("features", FEATURES, smooth_flow)
    yield row("odd", (1, 47, 155, 67), smooth_flow)
    yield row("noisy flow", FRAME, noisy_flow)
    yield row("many to one", FRAME, converging_flow)
