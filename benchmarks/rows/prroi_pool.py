"""Precise RoI pooling of a detector's proposals, then of other sizes of box."""

from collections.abc import Iterator

import tensorflow as tf

from benchmarks.row import Row, twins

STRIDE = 16


def proposals(batch: int, count: int, height: int, width: int, sides: tuple[int, int]) -> tf.Tensor:
    """`count` boxes inside each image, log-uniform in the root of their area and in aspect."""
    total, image = batch * count, tf.constant([width, height], tf.float32) * STRIDE
    side = sides[0] * (sides[1] / sides[0]) ** tf.random.uniform([total, 1])
    root_aspect = 2 ** tf.random.uniform([total, 1], -0.5, 0.5)
    size = tf.minimum(side * tf.concat([root_aspect, 1 / root_aspect], 1), image)
    near = tf.random.uniform([total, 2]) * (image - size)
    index = tf.cast(tf.range(total)[:, None] // count, tf.float32)
    return tf.concat([index, near, near + size], 1)


def rows(gpu: bool) -> Iterator[Row]:
    def row(name: str, shape: tuple[int, ...], count: int, sides: tuple[int, int]) -> Row:
        batch, height, width, channels = shape = shape if gpu else (1, *shape[1:])
        return Row(
            "prroi_pool",
            f"{name}: N{batch} {height}x{width} C{channels}, {batch * count} boxes",
            lambda: [tf.random.normal(shape), proposals(batch, count, height, width, sides)],
            *twins("prroi_pool", output_size=7, spatial_scale=1 / STRIDE),
        )

    detector = (2, 50, 76, 256)
    yield row("proposals", detector, 256, (32, 512))
    yield row("odd", (1, 47, 155, 67), 100, (32, 512))
    yield row("tracking", (1, 18, 18, 256), 10, (48, 96))
    yield row("large boxes", detector, 256, (512, 1024))
