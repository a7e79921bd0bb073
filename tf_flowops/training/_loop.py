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
from tf_flowops._native.xla import tune_xla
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
    tune_xla()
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
        self.rate = tf.Variable(0.0)
        distributed = strategy is not tf.distribute.get_strategy()
        with strategy.scope() if distributed else contextlib.nullcontext():
            self.learner = recipe.compiled(model, recipe.length_minutes and (lambda: self.rate))
        self.xla = self.learner.jit_compile
        self.validation = None
        if validation is not None and recipe.validation_pairs and self.cluster.is_chief:
            self.validation = Validation(
                model, self.learner, validation, recipe.validation_pairs, self.batches
            )
        self.update = tf.function(self._update, jit_compile=self.xla, autograph=False)
        self.step, self.seconds = 0, 0.0
        self.best_error: float | None = None

    def train(self, seconds: float, progress: bool) -> None:
        state = self._state()
        state = self.folder.read_state(state) if self.cluster.is_chief else state
        state = self.cluster.from_chief(state)
        self._restore(state)
        if self._share_done() < 1:
            hidden = not (progress and self.cluster.is_chief)
            if not hidden:
                print(f"Compiling, to start at step {self.step}.", file=sys.stderr)
            self._take_steps(self._warm_up(), seconds, hidden)
        # No worker may leave while the chief still writes.
        self.cluster.from_chief([0.0])

    def _warm_up(self) -> Iterator[Any]:
        """Traces the step while the first batch is made.

        Two programs never compile at once: XLA would break the CUDA graph that one is recording.
        """
        batches = self.batches.starting_at(self.step)
        if not self.xla:
            return batches
        blank = self.batches.blank()
        with ThreadPoolExecutor() as pool:
            first = pool.submit(next, batches)
            self.update.get_concrete_function(blank)
        return itertools.chain([first.result()], batches)

    def _take_steps(self, batches: Iterator[Any], seconds: float, hidden: bool) -> None:
        look_every = _GPU_STEPS_PER_LOOK if tf.config.get_visible_devices("GPU") else 1
        validated: dict[str, float] = {}
        self._set_rate()
        steps = (self.update(batch) | {"batch": batch} for batch in batches)
        first = next(steps)
        origin = time.monotonic() - self.seconds
        if not hidden:
            print(f"The first step took {time.monotonic() - self.started:.0f} s.", file=sys.stderr)
        shape = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        with tqdm(total=1, initial=self._share_done(), bar_format=shape, disable=hidden) as bar:
            for results in itertools.chain([first], steps):
                self.step += 1
                due = self.step % self.recipe.checkpoint_every == 0
                if not due and self.step % look_every and self._share_done() < 1:
                    continue
                batch = results.pop("batch")
                means = {name: float(value) for name, value in results.items()}
                self._check_finite([means["loss"]], "the loss")
                now = time.monotonic()
                clocks = self.cluster.from_chief([now - origin, now - self.started])
                self.seconds, spent = map(float, clocks)
                over = self._share_done() >= 1 or spent > seconds
                if due or over:
                    validated = self._checkpoint(means, batch)
                bar.set_postfix({"step": str(self.step)} | means | validated, refresh=False)
                bar.update(min(self._share_done(), 1) - bar.n)
                if over:
                    return
                self._set_rate()

    def _share_done(self) -> float:
        if self.recipe.length_minutes:
            return self.seconds / (60 * self.recipe.length_minutes)
        return self.step / self.recipe.steps

    def _set_rate(self) -> None:
        if self.recipe.length_minutes:
            self.rate.assign(self._rate_at(self._share_done() * self.recipe.schedule().steps))

    def _rate_at(self, step: float) -> float:
        with tf.device("/CPU:0"):
            return float(self.recipe.schedule()(step))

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
            frames, *truth = self.strategy.experimental_local_results(batch)[0]
            shown: tuple[Any, ...] = (frames[0], *truth[:1])
        else:
            if self.best_error is None:
                # Scored anew on every start, since the validation data may have changed.
                earlier = self.folder.best.exists() and models.load(self.folder.best)
                self.best_error = self.validation.run(earlier)[0] if earlier else math.inf
            error, shown = self.validation.run(self.model)
            validated = {"validation_epe": error}
            if error < self.best_error:
                self.folder.write_model(self.model, self.folder.best)
                self.best_error = error
        rate = float(self.rate) if self.recipe.length_minutes else self._rate_at(self.step - 1)
        row = {"step": self.step, "seconds": round(self.seconds, 1), "learning_rate": rate}
        self.folder.log(row | means | validated, shown)
        return validated

    def _check_finite(self, values: list[Any], what: str) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise DivergedError(
                f"{what} is not finite at step {self.step}, so training stopped and left "
                f"{self.folder.path} as it was: try a lower learning rate"
            )

    def _variables(self) -> list[Any]:
        return [*self.learner.weights, *self.learner.optimizer.variables]

    def _state(self) -> list[np.ndarray]:
        clock = np.array([self.step, self.seconds], np.float64)
        return [*(np.asarray(variable.numpy()) for variable in self._variables()), clock]

    def _restore(self, state: list[np.ndarray]) -> None:
        *arrays, (step, seconds) = state
        for variable, array in zip(self._variables(), arrays, strict=True):
            variable.assign(array)
        self.step, self.seconds = int(step), float(seconds)
        self.learner.reset_metrics()
