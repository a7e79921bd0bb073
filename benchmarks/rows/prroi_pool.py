"""Precise RoI pooling of a detector's proposals, then of other sizes of box."""

from collections.abc import Iterator

import tensorflow as tf

from benchmarks.row import Row, twins

STRIDE, BINS = 16, 7


def proposals(batch: int, count: int, height: int, width: int, sides: tuple[int, int]) -> tf.Tensor:
    """`count` boxes inside each image, log-uniform in the root of their area and in aspect."""
    total, image = batch * count, tf.constant([width, height], tf.float32) * STRIDE
    side = sides[0] * (sides[1] / sides[0]) ** tf.random.uniform([total, 1])
    root_aspect = 2 ** tf.random.uniform([total, 1], -0.5, 0.5)
    size = tf.minimum(side * tf.concat([root_aspect, 1 / root_aspect], 1), image)
    near = tf.random.uniform([total, 2]) * (image - size)
    index = tf.cast(tf.range(total)[:, None] // count, tf.float32)
    return tf.concat([index, near, near + size], 1)


def by_two_products(features: tf.Tensor, rois: tf.Tensor) -> tf.Tensor:
    """The reference without its care for tiny bins and bad boxes."""
    batch, height, width, _ = features.shape
    index, left, top, right, bottom = tf.unstack(rois[:, :, None, None], axis=1)

    def weights(near: tf.Tensor, far: tf.Tensor, size: int) -> tf.Tensor:
        step = (far - near) / (STRIDE * BINS)
        edges = near / STRIDE + tf.range(BINS + 1.0)[:, None] * step - tf.range(float(size))
        offsets = tf.clip_by_value(edges, -1, 1)
        integrals = offsets - offsets * tf.abs(offsets) / 2
        return tf.cast((integrals[:, 1:] - integrals[:, :-1]) / step, features.dtype)

    in_image = tf.cast(index == tf.range(float(batch)), features.dtype)
    down = in_image[..., None] * weights(top, bottom, height)[:, :, None]
    strips = tf.einsum("rpnh,nhwc->rpwc", down, features)
    return tf.matmul(weights(left, right, width)[:, None], strips)


def rows(gpu: bool) -> Iterator[Row]:
    ours, baselines = twins("prroi_pool", output_size=BINS, spatial_scale=1 / STRIDE)

    def row(name: str, shape: tuple[int, ...], count: int, sides: tuple[int, int]) -> Row:
        batch, height, width, channels = shape = shape if gpu else (1, *shape[1:])
        return Row(
            "prroi_pool",
            f"{name}: N{batch} {height}x{width} C{channels}, {batch * count} boxes",
            lambda: [tf.random.normal(shape), proposals(batch, count, height, width, sides)],
            ours,
            baselines | {"two products": by_two_products},
        )

    detector = (2, 50, 76, 256)
    yield row("proposals", detector, 256, (32, 512))
    yield row("odd", (1, 47, 155, 67), 100, (32, 512))
    yield row("tracking", (1, 18, 18, 256), 10, (48, 96))
    yield row("large boxes", detector, 256, (512, 1024))
