"""A run's optimizer: its learning rate, its loss scale, and its average of the weights."""

import contextlib
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.keras_internals import rate_variable
from tf_flowops.training._network import Network
from tf_flowops.training._recipe import Recipe


class Optimizer:
    """
    Attributes:
        keras: the optimizer itself, inside any loss scale.
        rate: its learning rate as a variable, where no schedule gives it.
    """

    def __init__(self, network: Network, recipe: Recipe) -> None:
        self._network, self._recipe = network, recipe
        self._scheduled = tf.Variable(0.0)
        twins = list(zip(network.model.weights, network.live.weights, strict=True))
        self.keras = self._outer = recipe.make_optimizer(lambda: self._scheduled, twins)
        if network.needs_loss_scale:
            self._outer = keras.optimizers.LossScaleOptimizer(self.keras)
        self._outer.build(network.trainable)
        # A `MultiOptimizer` deals the weights out to others, by their paths.
        self._parts = getattr(self.keras, "optimizers", [self.keras])
        is_one = self._parts == [self.keras]
        if not is_one and any(old.path != new.path for old, new in twins):
            raise ValueError(
                f"{type(self.keras).__name__} knows weights by their paths, which the run's copy "
                f"of a {type(network.model).__name__} does not keep: freeze layers, or use fit"
            )
        self._has_ema = any(part.use_ema for part in self._parts)
        self.rate = rate_variable(self.keras) if is_one else None
        self.first_rate = None if self.rate is None else float(self.rate.numpy())

    @property
    def name(self) -> str:
        """It tells all that decides which variables there are."""
        given, steps = self._recipe.optimizer, self.keras.gradient_accumulation_steps
        name = given if isinstance(given, str) else type(self.keras).__name__
        name += " with an EMA" if self._has_ema else ""
        return name + (f" over {steps} accumulated batches" if steps else "")

    @property
    def variables(self) -> dict[str, list[Any]]:
        inner = self.keras.variables
        return {
            "optimizer": [each for each in inner if each is not self.rate],
            "rate": [] if self.rate is None else [self.rate],
            "loss_scale": self._outer.variables[: -len(inner)],
        }

    def loss_scale(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._outer.scale_loss(tf.constant(1.0)))

    def apply(self, gradients: list[Any]) -> None:
        if self._recipe.learning_rate and not self._recipe.length_minutes:
            batches = self.keras.iterations * (self.keras.gradient_accumulation_steps or 1)
            self._scheduled.assign(self._recipe.schedule()(batches))
        self._outer.apply(gradients, self._network.trainable)

    def follow_the_clock(self, share_done: float) -> None:
        """Sets the rate in a run whose length is in minutes."""
        if self._recipe.learning_rate and self._recipe.length_minutes:
            schedule = self._recipe.schedule()
            with tf.device("/CPU:0"):
                rate = schedule(share_done * schedule.steps)
            self._scheduled.assign(rate)

    def learning_rate(self) -> float:
        return float(keras.ops.convert_to_numpy(self._parts[0].learning_rate))

    @contextlib.contextmanager
    def averaged(self) -> Iterator[None]:
        """In this the network has the EMA's weights, if there are any."""
        trainable = self._network.trainable
        # Before the first step the averages are zeros.
        if not (self._has_ema and int(self.keras.iterations.numpy())):
            yield
            return
        own = [each.numpy() for each in trainable]
        try:
            self.keras.finalize_variable_values(trainable)
            yield
        finally:
            for variable, value in zip(trainable, own, strict=True):
                variable.assign(value)
