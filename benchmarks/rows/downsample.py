"""Block means of frames and of features, beside TensorFlow's own pooling."""

from collections.abc import Iterator

import tensorflow as tf

from benchmarks.row import Row, twins


def rows(gpu: bool) -> Iterator[Row]:
    def row(shape: tuple[int, ...], scale: int) -> Row:
        batch, height, width, channels = shape = shape if gpu else (1, *shape[1:])
        function, baselines = twins("downsample", scale=scale)
        baselines["avg_pool2d"] = lambda image: tf.nn.avg_pool2d(image, scale, scale, "VALID")
        case = f"scale {scale}: N{batch} {height}x{width} C{channels}"
        return Row(
            "downsample", case, lambda: [tf.random.normal(shape)], function, baselines, linear=True
        )

    yield row((8, 384, 512, 3), 2)
    yield row((8, 384, 512, 3), 4)
    yield row((8, 384, 512, 3), 8)
    yield row((8, 384, 512, 2), 64)
    yield row((4, 256, 448, 64), 2)
    yield row((4, 256, 448, 64), 16)
    yield row((1, 141, 465, 67), 3)
    yield row((1, 140, 465, 67), 5)
