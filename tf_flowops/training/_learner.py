"""One step of training: the passes through the network, and the optimizer's update."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import losses, metrics
from tf_flowops._core.fields import known_flow, pixel_weights
from tf_flowops._native.xla import settle_trace_number
from tf_flowops.training._network import Network
from tf_flowops.training._recipe import Recipe
from tf_flowops.training._replicas import Replicas


class Lesson(NamedTuple):
    """What one batch teaches. The lessons of several replicas add up."""

    gradients: list[tf.Tensor | None]  # times `weight`
    weight: tf.Tensor  # the share of pixels that have labels, or 1 for a loss that counts all
    loss: tf.Tensor  # times `weight`
    error: tf.Tensor  # the end-point error, times `labelled`
    labelled: tf.Tensor


class Learner:
    """Each step takes one batch for each loss. `rate` is set from outside in a run by the clock."""

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        strategy: tf.distribute.Strategy,
        losses_and_specs: Sequence[tuple[Any, Any]],
    ) -> None:
        self._network, self._recipe, self._strategy = network, recipe, strategy
        self._losses, self._specs = zip(*losses_and_specs, strict=True)
        self._is_distributed = strategy is not tf.distribute.get_strategy()
        self._wait_for_others: Callable[[], object] | None = None
        self.rate, self._sums = tf.Variable(0.0), tf.Variable(tf.zeros([4]))
        self._inner = self._optimizer = recipe.make_optimizer(lambda: self.rate)
        if network.needs_loss_scale:
            self._optimizer = keras.optimizers.LossScaleOptimizer(self._inner)
        self._optimizer.build(network.trainable)
        wanted = _keras_would_compile() if recipe.xla is None else recipe.xla
        self._use_xla(wanted and network.supports_jit)

    @property
    def variables(self) -> dict[str, list[keras.Variable]]:
        inner = self._inner.variables
        return {
            "weights": self._network.live.weights,
            "optimizer": inner,
            "loss_scale": self._optimizer.variables[: -len(inner)],
            "seeds": self._network.seeds,
        }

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

    def means(self) -> dict[str, float]:
        """Of the steps since `reset_means`. This waits for the device."""
        loss, weight, error, labelled = map(float, self._sums.numpy())
        means = {"loss": loss / weight if weight else loss}
        return means | ({"epe": error / labelled} if labelled else {})

    def reset_means(self) -> None:
        self._sums.assign(np.zeros(4, np.float32))

    def _use_xla(self, xla: bool) -> None:
        self.xla = xla
        compiled = functools.partial(tf.function, jit_compile=xla, autograph=False)
        if self._is_distributed:
            replicas = Replicas(self._strategy, self._network, compiled)
            step = functools.partial(self._distributed_step, replicas)
            self.step = tf.function(step, autograph=False)
        else:
            self.step = compiled(self._step)

    def _step(self, batches: tuple[Any, ...]) -> None:
        sources = [weight.value for weight in self._network.trainable]
        with self._network.learning():
            self._update(self._lessons(sources, batches, self._loss_scale()))
        if self._wait_for_others:
            self._wait_for_others()
            settle_trace_number()

    def _distributed_step(self, replicas: Replicas, batches: tuple[Any, ...]) -> None:
        with self._network.learning():
            replicas.step(self._lessons, self._update, batches, self._specs, self._loss_scale())

    def _loss_scale(self) -> tf.Tensor:
        return tf.convert_to_tensor(self._optimizer.scale_loss(tf.constant(1.0)))

    def _lessons(self, sources: list[Any], batches: Any, scale: tf.Tensor) -> list[Lesson]:
        both = zip(self._losses, batches, strict=True)
        return [self._lesson(loss, batch, sources, scale) for loss, batch in both]

    def _lesson(self, loss: Any, batch: Any, sources: list[Any], scale: tf.Tensor) -> Lesson:
        frames, true, valid = keras.utils.unpack_x_y_sample_weight(batch)
        labelled = error = tf.constant(0.0)
        if true is not None:
            true, known = known_flow(true, valid, "true")
            valid = pixel_weights(known, valid)
            labelled = tf.reduce_mean(tf.cast(valid, tf.float32))
        by_pixel = isinstance(loss, losses.FlowLoss) and loss.needs_labels
        weight = labelled if by_pixel else tf.constant(1.0)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(sources)
            flow, value = losses.judge(self._network.live, loss, frames, true, valid, True)
            value += losses.penalties(self._network.live)
            # Losses divide by the number of replicas, where they can see them.
            value *= weight * tf.distribute.get_strategy().num_replicas_in_sync
            scaled = value * scale
        gradients = tape.gradient(scaled, sources)
        if true is not None:
            error = labelled * metrics.end_point_error(true, flow, valid)
        # Replicas need shapes that tracing knows.
        dense = [
            None if each is None else tf.ensure_shape(each, source.shape)
            for each, source in zip(gradients, sources, strict=True)
        ]
        return Lesson(dense, *(tf.reshape(x, []) for x in (weight, value, error, labelled)))

    def _update(self, lessons: list[Lesson]) -> None:
        main = lessons[0]
        self._sums.assign_add(tf.stack([main.loss, main.weight, main.error, main.labelled]))
        if not self._recipe.length_minutes:
            self.rate.assign(self._recipe.schedule()(self._inner.iterations))
        gradients = _scaled(main.gradients, tf.math.divide_no_nan(1.0, main.weight))
        for generated in lessons[1:]:
            # The two losses differ widely in size, so only their directions are mixed.
            lengths = tf.linalg.global_norm(gradients), tf.linalg.global_norm(generated.gradients)
            factor = self._recipe.generated_weight * tf.math.divide_no_nan(*lengths)
            gradients = list(map(_sum, gradients, _scaled(generated.gradients, factor)))
        self._optimizer.apply(gradients, self._network.trainable)


def _scaled(gradients: list[Any], factor: tf.Tensor) -> list[Any]:
    return [each if each is None else each * tf.cast(factor, each.dtype) for each in gradients]


def _sum(*gradients: Any) -> Any:
    present = [each for each in gradients if each is not None]
    return tf.add_n(present) if present else None


def _keras_would_compile() -> bool:
    """On a GPU, unless TensorFlow has been asked for deterministic ops."""
    probe = keras.Sequential()
    probe.compile(optimizer=None, jit_compile="auto")
    return probe.jit_compile and bool(tf.config.get_visible_devices("GPU"))
