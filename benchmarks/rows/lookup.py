"""RAFT's lookup as a model uses it: one pyramid, read twelve times."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import tf_flowops
from benchmarks.row import Row, converging_flow, noisy_flow, smooth_flow
from tf_flowops._core.fields import pixel_grid

LOOKUPS, LEVELS = 12, 4
SMALL, FULL_HD, TRAINING = (4, 46, 62, 256), (1, 136, 240, 256), (16, 40, 56, 128)


def keeping_all(pyramid: Any, first: tf.Tensor, second: tf.Tensor, *coords: tf.Tensor) -> Any:
    return list(map(pyramid(first, second), coords))


def keeping_one(pyramid: Any, first: tf.Tensor, second: tf.Tensor, *coords: tf.Tensor) -> Any:
    """Each lookup waits for the one before it, whose costs are then freed, as in inference."""
    read = pyramid(first, second)
    sums: list[tf.Tensor] = []
    for centres in coords:
        with tf.control_dependencies(sums):
            sums.append(tf.reduce_sum(read(centres), -1))
    return sums


def points_row(frames: int, points: int = 1024) -> Row:
    """As a tracker reads: each frame's keys at points that lie anywhere, six times over."""
    height, width, channels, reads, radius = 96, 128, 128, 6, 3

    def inputs() -> list[tf.Tensor]:
        maps = [
            tf.random.normal([frames, *grid, channels]) for grid in ((1, points), (height, width))
        ]
        places = tf.random.uniform([frames, 1, points, 2]) * [width, height]
        return maps + [places + tf.random.normal(places.shape) for _ in range(reads)]

    ours, volume = (
        partial(keeping_all, partial(module.CorrelationPyramid, radius=radius))
        for module in (tf_flowops, tf_flowops.reference)
    )
    return Row(
        "CorrelationPyramid",
        f"{points} points: N{frames} {height}x{width} C{channels}",
        inputs,
        ours,
        {"reference": volume},
        features=(0, 1),
        watched=(0, 1),
        operations=2 * channels * reads * LEVELS * frames * points * (2 * radius + 2) ** 2,
    )


def rows(gpu: bool) -> Iterator[Row]:
    def row(
        name: str,
        shape: tuple[int, ...],
        flow: Callable[..., tf.Tensor] = partial(smooth_flow, reach=2.5, spacing=8),  # noqa: B008
        run: Callable[..., Any] = keeping_all,
        options: dict[str, Any] | None = None,
        dtype: str | None = None,
    ) -> Row:
        batch, height, width, channels = shape = shape if gpu else (1, *shape[1:])

        def inputs() -> list[tf.Tensor]:
            grid = pixel_grid(height, width)
            maps = [tf.random.normal(shape, dtype=dtype or "float32") for _ in range(2)]
            return maps + [grid + flow(batch, height, width) for _ in range(LOOKUPS)]

        ours, volume = (
            partial(run, partial(module.CorrelationPyramid, **options or {}))
            for module in (tf_flowops, tf_flowops.reference)
        )
        all_pairs = batch * (height * width) ** 2
        radius = np.broadcast_to((options or {}).get("radius", 4), 2)
        in_windows = LOOKUPS * LEVELS * batch * height * width * int(np.prod(2 * radius + 2))
        volume_fits = all_pairs < (2e9 if gpu and run is keeping_all else 2e8)
        return Row(
            "CorrelationPyramid",
            f"{name}: N{batch} {height}x{width} C{channels}",
            inputs,
            ours,
            {"reference": volume} if volume_fits else {},
            features=() if dtype else (0, 1),
            watched=(0, 1),
            operations=2 * channels * min(all_pairs, in_windows),
            large=volume_fits and all_pairs > 2e8,
        )

    yield row("RAFT", SMALL)
    yield row("1080p/8", FULL_HD)
    yield row("1080p/8, one output alive", FULL_HD, run=keeping_one)
    yield row("training in bfloat16", TRAINING, dtype="bfloat16")
    yield row("odd", (1, 47, 155, 67))
    yield row("noisy flow", SMALL, noisy_flow)
    yield row("many to one", SMALL, converging_flow)
    yield row("stereo", (1, 48, 156, 256), options={"radius": (0, 4), "pool": (1, 2)})
    yield points_row(8 if gpu else 1)
    if gpu:
        yield row("RAFT in bfloat16", SMALL, dtype="bfloat16")
        yield row("4K/8, one output alive", (1, 270, 480, 256), run=keeping_one)
