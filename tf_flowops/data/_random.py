"""Random numbers that depend on a seed alone."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tf_flowops._core.arguments import TensorLike

# Left to choose, XLA takes one algorithm on a CPU and another on a GPU.
ALGORITHM = "philox"


class Draws:
    """Hands out up to `budget` random numbers for each of `count` examples.

    They are slices of one stateless draw, which compiles much faster than a draw for each. Every
    result has the shape [count, *shape].
    """

    def __init__(self, seed: TensorLike, count: int, budget: int) -> None:
        self._pool = tf.random.stateless_uniform(
            [count, budget], seed, 1e-6, 1 - 1e-6, alg=ALGORITHM
        )
        self._used = 0

    def uniform(self, low: TensorLike, high: TensorLike, shape: Sequence[int] = ()) -> tf.Tensor:
        start, self._used = self._used, self._used + math.prod(shape)
        part = tf.slice(self._pool, [0, start], [-1, self._used - start])
        return low + (high - low) * tf.reshape(part, [self._pool.shape[0], *shape])

    def log_uniform(self, low: float, high: float, shape: Sequence[int] = ()) -> tf.Tensor:
        return tf.exp(self.uniform(math.log(low), math.log(high), shape))

    def spread(self, shape: Sequence[int] = ()) -> tf.Tensor:
        """Bell-shaped around 0 with a standard deviation of 1, but never beyond 3."""
        even = self.uniform(-1.0, 1.0, shape)
        return even * (1.15 + 1.55 * tf.square(even * even * even))

    def chance(self, probability: TensorLike, shape: Sequence[int] = ()) -> tf.Tensor:
        """1.0 with the given probability, and otherwise 0.0."""
        return tf.cast(self.uniform(0.0, 1.0, shape) < probability, tf.float32)

    def sign(self, shape: Sequence[int] = ()) -> tf.Tensor:
        return 2 * self.chance(0.5, shape) - 1

    def angle(self, shape: Sequence[int] = ()) -> tf.Tensor:
        return self.uniform(-math.pi, math.pi, shape)


def as_seed(seed: TensorLike) -> tf.Tensor:
    """The two int32 numbers that stateless ops take, from one integer or from two."""
    seed = tf.convert_to_tensor(seed)
    if not seed.dtype.is_integer or seed.shape not in ([], [2]):
        raise ValueError(f"seed must be one or two integers, got {seed.dtype.name} {seed.shape}")
    if seed.shape == []:
        return tf.bitcast(tf.cast(seed, tf.int64), tf.int32)
    return tf.cast(seed, tf.int32)
