"""RAFT's correlation lookup through the all-pairs volume."""

from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, floats, same_type, sizes
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.lookup_options import checked_levels, checked_pool, checked_radius
from tf_flowops.reference._precision import widen
from tf_flowops.reference._warp import locate


class CorrelationPyramid:
    """`tf_flowops.CorrelationPyramid` in plain TensorFlow, in memory quadratic in the pixels."""

    def __init__(
        self,
        first: TensorLike,
        second: TensorLike,
        levels: int = 4,
        radius: Spatial = 4,
        *,
        pool: Spatial = 2,
    ) -> None:
        first, second = floats("first", first), floats("second", second)
        same_type(first=first, second=second)
        self._radius, self._pool = checked_radius(radius), checked_pool(pool)
        self._dtype = first.dtype
        batch, height, width, channels = sizes(first, 4)
        self._grid = [batch, height, width]
        pixels = batch * height * width
        first, second = (
            tf.reshape(widen(x), [batch, height * width, channels]) for x in (first, second)
        )
        first *= tf.math.rsqrt(tf.cast(channels, first.dtype))
        volume = tf.reshape(tf.matmul(first, second, transpose_b=True), [pixels, height, width])

        self._levels = []
        for level in range(checked_levels(levels)):
            if level:
                pool_y, pool_x = self._pool
                height, width = height // pool_y, width // pool_x
                whole_blocks = volume[:, : height * pool_y, : width * pool_x]
                blocks = tf.reshape(whole_blocks, [pixels, height, pool_y, width, pool_x])
                volume = tf.reduce_mean(blocks, (2, 4))
            flat = tf.reshape(volume, [-1])
            # Every cell of an empty level reads element 0, which must exist.
            flat = flat if flat.shape[0] else tf.pad(flat, [(0, 1)])
            self._levels.append((flat, height, width))

    def __call__(self, coords: TensorLike) -> tf.Tensor:
        coords = coordinates("coords", coords, coords, self._levels[0][0].dtype)
        x, y = tf.unstack(tf.reshape(coords, [-1, 1, 1, 2]), axis=-1)
        pool_y, pool_x = self._pool
        costs = [
            self._read(*level, x / pool_x**index, y / pool_y**index)
            for index, level in enumerate(self._levels)
        ]
        joined = tf.concat(costs, 1)
        depth = joined.shape[1] * joined.shape[2]
        return tf.cast(tf.reshape(joined, [*self._grid, depth]), self._dtype)

    def _read(
        self, volume: tf.Tensor, height: Any, width: Any, x: tf.Tensor, y: tf.Tensor
    ) -> tf.Tensor:
        """[pixels, Kx, Ky], blended from one gather of each window's whole cells."""
        radius_y, radius_x = self._radius
        columns, across = locate(tf.range(-radius_x, radius_x + 2)[:, None], x)
        rows, down = locate(tf.range(-radius_y, radius_y + 2), y)
        inside = ((columns >= 0) & (columns < width)) & ((rows >= 0) & (rows < height))
        kind = tf.int32 if (volume.shape[0] or 2**31) < 2**31 else tf.int64
        pixels = tf.range(tf.shape(x, kind)[0])[:, None, None]
        # An outside cell stays in its pixel's map, or a GPU's gradient would queue on one address.
        in_map = tf.where(inside, rows * width + columns, 0)
        cells = tf.gather(volume, pixels * tf.cast(height * width, kind) + tf.cast(in_map, kind))
        cells = tf.where(inside, cells, 0)
        cells = (1 - across) * cells[:, :-1] + across * cells[:, 1:]
        return (1 - down) * cells[:, :, :-1] + down * cells[:, :, 1:]
