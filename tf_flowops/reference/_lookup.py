"""RAFT's correlation lookup, through the all-pairs volume or window by window."""

from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, floats, same_type, sizes
from tf_flowops._core.coordinates import coordinates
from tf_flowops._core.lookup_options import checked_levels, checked_pool, checked_radius
from tf_flowops.reference._precision import widen
from tf_flowops.reference._warp import locate

# A level's values in one flat table, and its height and width.
_Level = tuple[tf.Tensor, Any, Any]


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
        self._grid, self._second = [batch, height, width], second
        first, second = widen(first), widen(second)
        first *= tf.math.rsqrt(tf.cast(channels, first.dtype))
        self._position_dtype = first.dtype
        self._levels = self._pyramid(first, second, checked_levels(levels))

    def _pyramid(self, first: tf.Tensor, second: tf.Tensor, levels: int) -> list[_Level]:
        batch, height, width, channels = sizes(second, 4)
        queries = self._grid[1] * self._grid[2]
        pixels = batch * queries
        first = tf.reshape(first, [batch, queries, channels])
        second = tf.reshape(second, [batch, height * width, channels])
        volume = tf.reshape(tf.matmul(first, second, transpose_b=True), [pixels, height, width])

        pyramid = []
        for level in range(levels):
            if level:
                pool_y, pool_x = self._pool
                height, width = height // pool_y, width // pool_x
                if _is_empty(height, width):
                    pyramid.append((tf.zeros([1], first.dtype), 0, 0))
                    continue
                whole_blocks = volume[:, : height * pool_y, : width * pool_x]
                blocks = tf.reshape(whole_blocks, [pixels, height, pool_y, width, pool_x])
                volume = tf.reduce_mean(blocks, (2, 4))
            flat = tf.reshape(volume, [-1])
            # Every cell of an empty level reads element 0, which must exist.
            flat = flat if flat.shape[0] else tf.pad(flat, [(0, 1)])
            pyramid.append((flat, height, width))
        return pyramid

    def __call__(self, coords: TensorLike) -> tf.Tensor:
        coords = coordinates("coords", coords, self._second, self._position_dtype)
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
        self, values: tf.Tensor, height: Any, width: Any, x: tf.Tensor, y: tf.Tensor
    ) -> tf.Tensor:
        """[pixels, Kx, Ky], blended from the costs at each window's whole cells."""
        radius_y, radius_x = self._radius
        columns, across = locate(tf.range(-radius_x, radius_x + 2)[:, None], x)
        rows, down = locate(tf.range(-radius_y, radius_y + 2), y)
        inside = ((columns >= 0) & (columns < width)) & ((rows >= 0) & (rows < height))
        # An outside cell stays in its pixel's map, or a GPU's gradient would queue on one address.
        in_map = tf.where(inside, rows * width + columns, 0)
        cells = tf.where(inside, self._costs(values, height * width, in_map), 0)
        cells = (1 - across) * cells[:, :-1] + across * cells[:, 1:]
        return (1 - down) * cells[:, :, :-1] + down * cells[:, :, 1:]

    def _costs(self, values: tf.Tensor, area: Any, in_map: tf.Tensor) -> tf.Tensor:
        kind = tf.int32 if (values.shape[0] or 2**31) < 2**31 else tf.int64
        pixels = tf.range(tf.shape(in_map, kind)[0])[:, None, None]
        return tf.gather(values, pixels * tf.cast(area, kind) + tf.cast(in_map, kind))


class WindowPyramid(CorrelationPyramid):
    """The same costs from the features in each window: slower, but in linear memory."""

    def _pyramid(self, first: tf.Tensor, second: tf.Tensor, levels: int) -> list[_Level]:
        batch, height, width, channels = sizes(second, 4)
        queries = self._grid[1] * self._grid[2]
        self._first = tf.reshape(first, [batch * queries, 1, channels])
        self._items = tf.repeat(tf.range(batch), queries)[:, None, None]
        pyramid = []
        for level in range(levels):
            if level:
                pool_y, pool_x = self._pool
                height, width = height // pool_y, width // pool_x
                if _is_empty(height, width):
                    pyramid.append((tf.zeros([1, channels], first.dtype), 0, 0))
                    continue
                blocks = second[:, : height * pool_y, : width * pool_x]
                blocks = tf.reshape(blocks, [batch * height, pool_y, width, pool_x, channels])
                second = tf.reshape(
                    tf.reduce_mean(blocks, (1, 3)), [batch, height, width, channels]
                )
            flat = tf.reshape(second, [batch * height * width, channels])
            flat = flat if flat.shape[0] else tf.pad(flat, [(0, 1), (0, 0)])
            pyramid.append((flat, height, width))
        return pyramid

    def _costs(self, values: tf.Tensor, area: Any, in_map: tf.Tensor) -> tf.Tensor:
        columns = tf.unstack(self._items * area + in_map, axis=1)
        costs = [tf.reduce_sum(self._first * tf.gather(values, cells), -1) for cells in columns]
        return tf.stack(costs, 1)


def _is_empty(*extents: Any) -> bool:
    """Such a level is not pooled, since ONNX's Reshape reads a 0 as "keep this axis"."""
    return any(isinstance(extent, int) and not extent for extent in extents)
