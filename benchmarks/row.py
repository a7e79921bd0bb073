"""What a row of the benchmark is, and the inputs that rows share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

import tf_flowops
from tf_flowops._core.fields import pixel_grid

Function = Callable[..., Any]


@dataclass(frozen=True)
class Row:
    op: str
    case: str
    inputs: Callable[[], list[tf.Tensor]]
    function: Function
    baselines: dict[str, Function]  # in plain TensorFlow
    features: Sequence[int] = (0,)  # the inputs that follow --dtype
    watched: Sequence[int] | None = None  # the inputs that get gradients, if not all
    operations: float = 0  # of the forward pass, where arithmetic may set the floor
    linear: bool = False  # so that its backward pass need not read the inputs
    large: bool = False  # its baselines need the GPU's memory to themselves

    @property
    def name(self) -> str:
        return f"{self.op} {self.case}"


def twins(op: str, **options: Any) -> tuple[Function, dict[str, Function]]:
    """The function of that name, and its reference as the only baseline."""
    reference = partial(getattr(tf_flowops.reference, op), **options)
    return partial(getattr(tf_flowops, op), **options), {"reference": reference}


def smooth_flow(
    batch: int, height: int, width: int, reach: float = 20, spacing: int = 64
) -> tf.Tensor:
    """Uniform within ±reach at nodes `spacing` pixels apart, and bilinear between them."""
    nodes = [batch, height // spacing + 1, width // spacing + 1, 2]
    return tf.image.resize(tf.random.uniform(nodes, -reach, reach), [height, width])


def noisy_flow(batch: int, height: int, width: int) -> tf.Tensor:
    return tf.random.uniform([batch, height, width, 2], -20, 20)


def converging_flow(batch: int, height: int, width: int) -> tf.Tensor:
    """Sends each block of 32 x 32 pixels to one place."""
    grid = pixel_grid(height, width)
    return tf.tile((15.5 - grid % 32)[None], [batch, 1, 1, 1])
