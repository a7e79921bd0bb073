"""One step of training as one program: the passes through the network, and the update."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flowops import _step
from tf_flowops._native.xla import settle_trace_number
from tf_flowops.training._network import Network
from tf_flowops.training._optimizer import Optimizer
from tf_flowops.training._recipe import Recipe
from tf_flowops.training._replicas import Replicas
from tf_flowops.training._scores import Scores


class Learner:
    """Each step takes one batch for each loss. Only the first is scored."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        strategy: tf.distribute.Strategy,
        losses_and_specs: Sequence[tuple[Any, Any]],
    ) -> None:
        self._network, self._recipe, self._strategy = network, recipe, strategy
        self.losses, self._specs = zip(*losses_and_specs, strict=True)
        self._is_distributed = strategy is not tf.distribute.get_strategy()
        self._wait_for_others: Callable[[], object] | None = None
        self.optimizer, self.scores = Optimizer(network, recipe), Scores(network, recipe.metrics)
        if network.live is network.model or network.model.compiled:
            self._rehearse()
        self.scores.reset()
        wanted = _keras_would_compile() if recipe.xla is None else recipe.xla
        self._use_xla(wanted and network.supports_jit)

    @property
    def variables(self) -> dict[str, list[keras.Variable]]:
        network = self._network
        return {"weights": network.live.weights, **self.optimizer.variables, "seeds": network.seeds}

    def trace(self, wait_for_others: Callable[[], object]) -> None:
        self._wait_for_others = wait_for_others
        self.step.get_concrete_function(self._specs)
        self._wait_for_others = None

    def first_step(self, batches: tuple[Any, ...], say: Callable[[str], None]) -> None:
        try:
            self.step(batches)
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if self._recipe.xla is not None or not self.xla:
                raise
            self._use_xla(False)
            self.step(batches)  # a fault that is not XLA's comes again
            say("XLA cannot compile an op of this model, so it trains without XLA.")

    def _rehearse(self) -> None:
        """Traces a user's model and loss, which finds their faults and builds their metrics."""

        def score(batch: Any) -> None:
            self.scores.add(_step.judge(self._network.live, self.losses[0], batch, True), 1.0)

        with self._network.learning(), self._network.explaining(self._specs[0]):
            tf.function(score, autograph=False).get_concrete_function(self._specs[0])

    def _use_xla(self, xla: bool) -> None:
        self.xla = xla
        compiled = functools.partial(tf.function, jit_compile=xla, autograph=False)
        if self._is_distributed:
            replicas = Replicas(self._strategy, self._network, self.scores, self.losses, compiled)
            step = functools.partial(self._distributed_step, replicas)
            self.step = tf.function(step, autograph=False)
        else:
            self.step = compiled(self._step)

    def _step(self, batches: tuple[Any, ...]) -> None:
        sources = [weight.value for weight in self._network.trainable]
        shares = list(map(_step.label_share, self.losses, batches))
        with self._network.learning():
            self._update(self._passes(sources, batches, shares, self.optimizer.loss_scale()))
        if self._wait_for_others:
            self._wait_for_others()
            settle_trace_number()

    def _distributed_step(self, replicas: Replicas, batches: tuple[Any, ...]) -> None:
        scale = self.optimizer.loss_scale()
        with self._network.learning():
            replicas.step(self._passes, self._update, batches, self._specs, scale)

    def _passes(self, sources: list[Any], batches: Any, shares: Any, scale: Any) -> list[list[Any]]:
        """For each loss, this replica's part of the gradients."""
        # Losses divide by the number of replicas only where they can see them.
        scale *= _step.replicas() / self._strategy.num_replicas_in_sync
        lessons: list[list[Any]] = []
        for loss, batch, (share, counts) in zip(self.losses, batches, shares, strict=True):
            gradients, verdict = _step.learn(self._network.live, loss, batch, share, scale, sources)
            if not lessons:
                self.scores.add(verdict, counts)
            # Replicas need shapes that tracing knows.
            both = zip(gradients, sources, strict=True)
            lessons.append([x if x is None else tf.ensure_shape(x, like.shape) for x, like in both])
        return lessons

    def _update(self, lessons: list[list[Any]]) -> None:
        gradients, *others = lessons
        for generated in others:
            # The two losses differ widely in size, so only their directions are mixed.
            lengths = tf.linalg.global_norm(gradients), tf.linalg.global_norm(generated)
            factor = self._recipe.generated_weight * tf.math.divide_no_nan(*lengths)
            scaled = [x if x is None else x * tf.cast(factor, x.dtype) for x in generated]
            gradients = list(map(_sum, gradients, scaled))
        self.optimizer.apply(gradients)


def _sum(*gradients: Any) -> Any:
    present = [each for each in gradients if each is not None]
    return tf.add_n(present) if present else None


def _keras_would_compile() -> bool:
    """On a GPU, unless TensorFlow has been asked for deterministic ops."""
    probe = keras.Sequential()
    probe.compile(optimizer=None, jit_compile="auto")
    return probe.jit_compile and bool(tf.config.get_visible_devices("GPU"))
