"""The density of where pixels land, for smooth flow and for flow that is not."""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.row import Row, converging_flow, noisy_flow, smooth_flow, twins


def rows(gpu: bool) -> Iterator[Row]:
    def row(name: str, shape: tuple[int, ...], flow: Callable[..., Any]) -> Row:
        shape = shape if gpu else (1, *shape[1:])
        case = "{}: N{} {}x{}".format(name, *shape)
        function, baselines = twins("forward_warp")
        return Row("forward_warp", case, lambda: [flow(*shape)], function, baselines, ())

    frames = (8, 384, 512)
    yield row("frames", frames, smooth_flow)
    yield row("odd", (1, 47, 155), smooth_flow)
    yield row("noisy flow", frames, noisy_flow)
    yield row("many to one", frames, converging_flow)
