"""The training loop. Keras's `fit` can neither resume mid-epoch nor run on several workers."""

import contextlib
import itertools
import math
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tf_flowops import models
from tf_flowops._core.files import PathLike
from tf_flowops.training._batches import Batches, Source
from tf_flowops.training._cluster import Cluster
from tf_flowops.training._folder import RunFolder
from tf_flowops.training._recipe import Recipe
from tf_flowops.training._validation import HeldOut, Validation

# Looking at the loss makes the host wait for a GPU, which then runs out of work.
_GPU_STEPS_PER_LOOK = 20


class DivergedError(ValueError):
    """The loss or a weight is no longer finite."""


def train(
    model: models.FlowModel,
    source: Source,
    folder: PathLike,
    recipe: Recipe | None = None,
    *,
    validation: HeldOut | None = None,
    minutes: float | None = None,
    strategy: tf.distribute.Strategy | None = None,
    tensorboard: bool = True,
    progress: bool = True,
) -> int:
    """Trains `model`, or resumes the run in `folder`. Returns the step that it reached.

    Args:
        model: made outside any strategy's scope. It ends with the last checkpoint's weights.
        source: `data.Scenes`, a list of `data.Pair`, or a data set of single examples.
        folder: gets `checkpoint.safetensors`, `last.keras`, `curve.csv` and `tensorboard/`.
        validation: `data.Scenes` or labelled pairs, by which `best.keras` is chosen.
        minutes: after this long, compiling included, write a checkpoint and return.
        strategy: a mirrored `tf.distribute` strategy. The default is one device.
    """
    if not isinstance(model, models.FlowModel):
        raise ValueError(f"only a FlowModel can be trained, not a {type(model).__name__}")
    if minutes is not None and not minutes > 0:
        raise ValueError(f"minutes must be positive, got {minutes}")
    run = _Run(
        model,
        source,
        RunFolder(Path(folder), tensorboard),
        (recipe or Recipe()).for_model(model),
        validation,
        strategy or tf.distribute.get_strategy(),
    )
    with run.folder if run.cluster.is_chief else contextlib.nullcontext():
        run.train(60 * (minutes or math.inf), progress)
    model.set_weights(run.learner.get_weights())
    return run.step


class _Run:
    """`learner` is trained. At each checkpoint `model` gets its weights, to be scored and saved."""

    def __init__(
        self,
        model: models.FlowModel,
        source: Source,
        folder: RunFolder,
        recipe: Recipe,
        validation: HeldOut | None,
        strategy: tf.distribute.Strategy,
    ) -> None:
        self.started = time.monotonic()
        self.folder, self.recipe, self.strategy = folder, recipe, strategy
        self.model = model.clone()
        self.cluster = Cluster(strategy)
        self.batches = Batches(source, recipe, strategy)
        distributed = strategy is not tf.distribute.get_strategy()
        with strategy.scope() if distributed else contextlib.nullcontext():
            self.learner = recipe.compiled(model)
        self.xla = self.learner.jit_compile
        self.validation = None
        if validation is not None and self.cluster.is_chief:
            self.validation = Validation(
                model, self.learner, validation, recipe.validation_pairs, self.batches.per_replica
            )
        self.update = tf.function(self._update, jit_compile=self.xla, autograph=False)
        self.step, self.earlier_seconds, self.best_error = 0, 0.0, math.inf

    def train(self, seconds: float, progress: bool) -> None:
        state = self._state()
        state = self.folder.read_state(state) if self.cluster.is_chief else state
        state = self.cluster.from_chief(state)
        self._restore(state)
        if self.step < self.recipe.steps:
            hidden = not (progress and self.cluster.is_chief)
            if not hidden:
                print(f"Starting at step {self.step}. Compiling may take minutes.", file=sys.stderr)
            batches = self._warm_up(state)
            with tqdm(
                total=self.recipe.steps, initial=self.step, unit="step", disable=hidden
            ) as bar:
                self._take_steps(batches, seconds, bar)
        # No worker may leave while the chief still writes.
        self.cluster.from_chief([0.0])

    def _warm_up(self, state: list[np.ndarray]) -> Iterator[Any]:
        """Compiles the step, the renderer and the validation side by side."""
        batches = self.batches.starting_at(self.step)
        if not self.xla:
            self._score_best()
            return batches
        blank = self.batches.blank()
        # Tracing holds Python's lock, and this compilation is the longest, so it goes first.
        self.update.get_concrete_function(blank)
        with ThreadPoolExecutor() as pool:
            first, scored = pool.submit(next, batches), pool.submit(self._score_best)
            self.update(blank)
        scored.result()
        self._restore(state)
        return itertools.chain([first.result()], batches)

    def _score_best(self) -> None:
        """Anew on every start, since the validation data may have changed."""
        if self.validation is None:
            return
        if self.folder.best.exists():
            self.best_error = self.validation.run(models.load(self.folder.best))[0]
        else:
            self.validation.run(self.model)

    def _take_steps(self, batches: Iterator[Any], seconds: float, bar: tqdm) -> None:
        look_every = _GPU_STEPS_PER_LOOK if tf.config.get_visible_devices("GPU") else 1
        validated: dict[str, float] = {}
        for batch in batches:
            results = self.update(batch)
            self.step += 1
            finished = self.step == self.recipe.steps
            due = finished or self.step % self.recipe.checkpoint_every == 0
            if not due and self.step % look_every:
                continue
            means = {name: float(value) for name, value in results.items()}
            self._check_finite([means["loss"]], "the loss")
            late = self.cluster.from_chief([time.monotonic() - self.started])[0] > seconds
            if due or late:
                validated = self._checkpoint(means, batch)
            bar.set_postfix(means | validated, refresh=False)
            bar.update(self.step - bar.n)
            if finished or late:
                return

    def _update(self, batch: Any) -> dict[str, tf.Tensor]:
        results = self.strategy.run(self.learner.train_step, (batch,))
        return {name: self.strategy.reduce("MEAN", x, axis=None) for name, x in results.items()}

    def _checkpoint(self, means: dict[str, float], batch: Any) -> dict[str, float]:
        """Saves, validates and logs. Returns the validation's score, if there is one."""
        state = self._state()
        self._check_finite(state, "a weight")
        self.learner.reset_metrics()
        if not self.cluster.is_chief:
            return {}
        self.folder.write_state(state)
        self.model.set_weights(state[: len(self.model.weights)])
        self.folder.write_model(self.model, self.folder.last)
        validated = {}
        if self.validation is None:
            frames = [frame[:1] for frame in self.strategy.experimental_local_results(batch)[0][0]]
            shown: tuple[Any, ...] = (frames[0], self.model(frames))
        else:
            error, shown = self.validation.run(self.model)
            validated = {"validation_epe": error}
            if error < self.best_error:
                self.folder.write_model(self.model, self.folder.best)
                self.best_error = error
        with tf.device("/CPU:0"):
            rate = float(self.recipe.schedule()(self.step - 1))
        row = {"step": self.step, "seconds": round(self._seconds(), 1), "learning_rate": rate}
        self.folder.log(row | means | validated, shown)
        return validated

    def _check_finite(self, values: list[Any], what: str) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise DivergedError(
                f"{what} is not finite at step {self.step}, so training stopped and left "
                f"{self.folder.path} as it was: try a lower learning rate"
            )

    def _seconds(self) -> float:
        return self.earlier_seconds + time.monotonic() - self.started

    def _variables(self) -> list[Any]:
        return [*self.learner.weights, *self.learner.optimizer.variables]

    def _state(self) -> list[np.ndarray]:
        clock = np.array([self.step, self._seconds() if self.step else 0.0], np.float64)
        return [*(np.asarray(variable.numpy()) for variable in self._variables()), clock]

    def _restore(self, state: list[np.ndarray]) -> None:
        *arrays, (step, seconds) = state
        for variable, array in zip(self._variables(), arrays, strict=True):
            variable.assign(array)
        self.step, self.earlier_seconds = int(step), float(seconds)
        self.learner.reset_metrics()
