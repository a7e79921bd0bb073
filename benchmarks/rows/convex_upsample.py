"""RAFT's upsampling in training and at 1080p, then of one channel of disparity."""

from collections.abc import Iterator

import tensorflow as tf

from benchmarks.row import Row, twins


def rows(gpu: bool) -> Iterator[Row]:
    def row(name: str, shape: tuple[int, ...], factor: int = 8) -> Row:
        batch, height, width, channels = shape = shape if gpu else (1, *shape[1:])
        return Row(
            "convex_upsample",
            f"{name}: N{batch} {height}x{width} C{channels}, factor {factor}",
            lambda: [tf.random.normal(shape), tf.random.normal([*shape[:3], 9 * factor**2])],
            *twins("convex_upsample", factor=factor),
            features=(1,),
        )

    yield row("training", (16, 40, 56, 2))
    yield row("1080p/8", (1, 136, 240, 2))
    yield row("stereo", (1, 94, 311, 1), factor=4)
