"""The layers' outlines, as signed distances: negative inside, and sharp at any magnification."""

import math

import numpy as np
import tensorflow as tf

from tf_flowops._core.fields import pixel_grid
from tf_flowops.data._generated.arithmetic import mix, once, turn
from tf_flowops.data._generated.layout import Layout
from tf_flowops.data._random import Draws
from tf_flowops.functional import sample

MARGIN = 0.15
"""The distance from every shape to the edge of its square, and so the reach of its shadow."""


def distances(draws: Draws, layout: Layout, x: tf.Tensor, y: tf.Tensor, canvas: int) -> tf.Tensor:
    """The signed distance from local (x, y) to each layer's outline, in units of its radius.

    Outlines are worked out on `canvas` × `canvas` points and interpolated from there.
    """
    outlines = _objects(draws, layout.each[0], canvas)
    coords = (tf.stack([x, y], axis=-1) + 1) * ((canvas - 1) / 2)
    found = sample(
        tf.reshape(outlines, [-1, canvas, canvas, 1]),
        tf.reshape(coords, [-1, *coords.shape[2:]]),
        border="clamp",
    )
    distance = mix(layout.backdrop, mix(layout.plane, -y, -1.0), tf.reshape(found, x.shape))
    return mix(layout.present, distance, 1.0)


def _objects(draws: Draws, layers: int, canvas: int) -> tf.Tensor:
    """[N, L, 1, canvas, canvas]. The third axis holds a shape's edges or limbs along the way."""
    each = (layers, 1, 1, 1)
    x, y = tf.unstack(pixel_grid(canvas, canvas) * (2 / (canvas - 1)) - 1, axis=-1)
    square = tf.maximum(tf.abs(x), tf.abs(y)) - (1 - MARGIN)

    # Bending the plane curves the straight edges, and then frays them.
    for probability, low, high, strain in (0.55, 2.0, 7.0, 0.6), (0.25, 12.0, 45.0, 0.7):
        frequency = draws.log_uniform(low, high, each)
        reach = draws.chance(probability, each) * draws.uniform(0.0, strain, each) / frequency
        frequency, reach = once((frequency, reach))
        x = once(x + reach * tf.sin(frequency * (y + 0.3 * x) + draws.angle(each)))
        y = once(y + reach * tf.sin(frequency * (0.8 * x - 0.4 * y) + draws.angle(each)))

    aspect = once(draws.uniform(0.1, 1.0, each) ** 0.6)
    box = tf.maximum(tf.abs(x) - 0.7, tf.abs(y) - 0.7 * aspect)
    ellipse = tf.sqrt(tf.square(x * aspect) + tf.square(y)) - 0.75 * aspect
    kind = draws.uniform(0.0, 1.0, each)
    polygon = _polygon(draws, layers, 10, x, y, 0.8, 0.8 * aspect)
    body = tf.where(kind < 0.22, box, tf.where(kind < 0.32, ellipse, polygon))

    hole_x, hole_y = (axis - draws.uniform(-0.3, 0.3, each) for axis in (x, y))
    hole_size = draws.uniform(0.15, 0.5, each)
    hole = _polygon(draws, layers, 5, hole_x, hole_y, hole_size, hole_size)
    body = mix(draws.chance(0.3, each), tf.maximum(body, -hole), body)

    # Only bars remain of some shapes, as of a fence, and only the rim of others, as of a wheel.
    pitch, width = draws.uniform(0.2, 0.5, each), draws.log_uniform(0.015, 0.08, each)
    bars_x, bars_y = (tf.abs(axis - pitch * tf.round(axis / pitch)) for axis in (x, y))
    bars = tf.minimum(bars_x, bars_y + draws.chance(0.5, each))
    frame = tf.minimum(-body - width, bars + draws.chance(0.3, each)) - width
    body = mix(draws.chance(0.12, each), tf.maximum(body, frame), body)

    body += draws.chance(0.15, each) * 0.3
    return tf.maximum(tf.minimum(body, _limbs(draws, layers, x, y)), square)


def _polygon(
    draws: Draws,
    layers: int,
    corners: int,
    x: tf.Tensor,
    y: tf.Tensor,
    half_width: tf.Tensor | float,
    half_height: tf.Tensor,
) -> tf.Tensor:
    every = (layers, corners, 1, 1)
    steps = np.arange(corners, dtype=np.float32)[:, None, None] + draws.uniform(0.0, 1.0, every)
    reach = 1 - draws.uniform(0.0, 0.85, (layers, 1, 1, 1)) * draws.uniform(0.0, 1.0, every)
    x0, y0 = turn(reach, 0.0, steps * (2 * math.pi / corners))
    x0, y0 = once((x0 * half_width, y0 * half_height))
    dx, dy = once([tf.concat([v[:, :, 1:], v[:, :, :1]], axis=2) - v for v in (x0, y0)])
    # Seen from the centre, each edge spans a wedge, and decides the sign within it.
    in_wedge = (x0 * y - y0 * x >= 0) & ((x0 + dx) * y - (y0 + dy) * x <= 0)
    inside = tf.reduce_any(in_wedge & (dx * (y - y0) >= dy * (x - x0)), axis=2, keepdims=True)
    distance = tf.reduce_min(_to_segment(x - x0, y - y0, dx, dy), axis=2, keepdims=True)
    return tf.where(inside, -distance, distance)


def _limbs(draws: Draws, layers: int, x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Up to four sticks that reach out from near the centre."""
    each, every = (layers, 1, 1, 1), (layers, 4, 1, 1)
    x0, y0 = draws.uniform(-0.3, 0.3, every), draws.uniform(-0.2, 0.2, every)
    x1, y1 = turn(draws.uniform(0.6, 0.85, every), 0.0, draws.angle(every))
    width = draws.log_uniform(0.015, 0.09, each) * draws.uniform(0.8, 1.3, every)
    absent = draws.chance(draws.uniform(0.0, 1.6, each), every)
    x0, y0, dx, dy, width = once((x0, y0, x1 - x0, y1 - y0, width - absent))
    sticks = _to_segment(x - x0, y - y0, dx, dy) - width
    return tf.reduce_min(sticks, axis=2, keepdims=True)


def _to_segment(x: tf.Tensor, y: tf.Tensor, dx: tf.Tensor, dy: tf.Tensor) -> tf.Tensor:
    """The distance from (x, y) to the segment from the origin to (dx, dy)."""
    along = tf.clip_by_value((x * dx + y * dy) / (dx * dx + dy * dy + 1e-9), 0.0, 1.0)
    return tf.sqrt(tf.square(x - along * dx) + tf.square(y - along * dy))
