"""What every source of generated examples offers."""

import abc
import contextlib
import copy
import itertools
from collections.abc import Iterator
from typing import Any, TypeVar

import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, pair
from tf_flowops._native import supports_jit
from tf_flowops.data._random import as_seed
from tf_flowops.data._readers import check_shard

_Self = TypeVar("_Self", bound="Generator")


class Generator(abc.ABC):
    """An endless supply of examples, which are rendered on the training device from a seed.

    A subclass writes `render`, in ops that XLA can compile. It keeps large constants, such as
    textures, as attributes that are tensors.

    Args:
        size: the frames' (height, width).
    """

    def __init__(self, size: Spatial) -> None:
        self.size = pair("size", size, 8, 4096)
        # As arguments, the assets are not compiled in, and copies can share the program.
        self._program = tf.function(
            lambda assets, *given: self.with_assets(assets)._draw(*given),
            jit_compile=True,
            autograph=False,
        )

    @abc.abstractmethod
    def render(self, seed: TensorLike, batch_size: int = 1) -> Any:
        """The batch that belongs to `seed`, as `Rendered` or anything else with `example()`."""

    @property
    def name(self) -> str:
        """What a run's checkpoint calls it."""
        return type(self).__name__

    @property
    def assets(self) -> Any:
        """The tensors that `render` reads."""
        return {name: value for name, value in vars(self).items() if tf.is_tensor(value)}

    def with_assets(self: _Self, assets: Any) -> _Self:
        """A copy that reads other tensors of the same shapes."""
        other = copy.copy(self)
        vars(other).update(assets)
        return other

    def copied_to(self: _Self, device: str) -> _Self:
        """The same generator, with its assets on `device`, so that it need not fetch them."""
        with tf.device(device):
            return self.with_assets(tf.nest.map_structure(tf.identity, self.assets))

    def draws_like(self, other: "Generator") -> bool:
        """Whether the two differ in the values of their assets at most."""
        return type(self) is type(other) and self._settings() == other._settings()

    def dataset(
        self, batch_size: int, *, seed: int = 0, start: int = 0, shard: tuple[int, int] = (0, 1)
    ) -> tf.data.Dataset:
        """Endless batches `((first, second), flow, valid)`, rendered on a GPU if there is one.

        Batch k is `render((seed, k))`. A shard (index, count) takes every count-th batch from the
        index-th, and skips its first `start`, so that a run can resume.
        """
        index, count = check_shard(shard)

        def batches() -> Iterator[Any]:
            for number in itertools.count(start * count + index, count):
                yield self.render((seed, number), batch_size).example()

        traced = tf.function(lambda: self.render(0, batch_size).example(), autograph=False)
        example = traced.get_concrete_function().structured_outputs
        specs = tf.nest.map_structure(lambda each: tf.TensorSpec(each.shape, each.dtype), example)
        return tf.data.Dataset.from_generator(batches, output_signature=specs).prefetch(2)

    def _compiled(self, seed: TensorLike, *options: Any) -> Any:
        """`_draw(seed, *options)` as one XLA function, on the current device."""
        with contextlib.nullcontext() if supports_jit() else tf.device("/CPU:0"):
            return self._program(self.assets, as_seed(seed), *options)

    def _draw(self, seed: tf.Tensor, *options: Any) -> Any:
        raise NotImplementedError

    def _settings(self) -> Any:
        return {name: _setting(value) for name, value in vars(self).items() if name != "_program"}


def _setting(value: Any) -> Any:
    if tf.is_tensor(value):
        return tuple(value.shape), value.dtype
    if isinstance(value, Generator):
        return type(value), value._settings()
    if isinstance(value, tuple | list):
        return list(map(_setting, value))
    return value if isinstance(value, int | float | str) else id(value)
