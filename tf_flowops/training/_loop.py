"""The training loop. Keras's `fit` can neither resume mid-epoch nor run on several workers."""

import contextlib
import dataclasses
import itertools
import math
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tf_flowops import data, models
from tf_flowops._core.files import PathLike
from tf_flowops._native.xla import tune_xla
from tf_flowops.training import _identity, _migration
from tf_flowops.training._batches import Batches, Source
from tf_flowops.training._callbacks import Callbacks
from tf_flowops.training._checkpoint import Checkpoint, digest, read_tensors
from tf_flowops.training._cluster import Cluster
from tf_flowops.training._folder import RunFolder
from tf_flowops.training._learner import Learner
from tf_flowops.training._loss import loss_for_batches
from tf_flowops.training._network import Network, load_saved
from tf_flowops.training._recipe import Recipe, default_loss
from tf_flowops.training._results import Results
from tf_flowops.training._signals import SIGNALS, HeldSignals
from tf_flowops.training._validation import Validation, pictures_of

# Looking at the loss makes the host wait for a GPU, which then runs out of work.
_GPU_STEPS_PER_LOOK = 20
_MAY_CHANGE = ("pairs", "generator")


class DivergedError(ValueError):
    """The loss or a weight is no longer finite."""


def train(
    model: keras.Model,
    source: Source,
    folder: PathLike,
    recipe: Recipe | None = None,
    *,
    validation: Source | None = None,
    minutes: float | None = None,
    strategy: tf.distribute.Strategy | None = None,
    tensorboard: bool = True,
    progress: bool = True,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
) -> int:
    """Trains `model`, or resumes the run in `folder`. Returns the step that it reached.

    Ctrl-C and SIGTERM act once the step is finished and a checkpoint is written.

    Args:
        model: any Keras model that maps `[first, second]` to a flow, or to a list of flows that
            ends with the final one. With `Recipe(augmentation=None)`, any model of the source's
            examples. Make it outside any strategy's scope. It ends with the weights of
            `last.keras`.
        source: a `data.Generator`, a list of `data.Pair`, a data set of single examples, or
            a `data.mix` of those.
        folder: gets `checkpoint.safetensors`, `last.keras`, `curve.csv` and `tensorboard/`.
        validation: such a source, by which `best.keras` is chosen. Labelled pairs score their
            end-point error, unlabelled ones their warping error, and other examples the loss.
        minutes: after this long, compiling included, write a checkpoint and return.
        strategy: a mirrored `tf.distribute` strategy. The default is one device.
        callbacks: Keras's. For them an epoch is the steps from one checkpoint to the next. One
            that sets `stop_training` ends this start with a checkpoint.
    """
    if not isinstance(model, keras.Model):
        raise ValueError(f"only a Keras model can be trained, not a {type(model).__name__}")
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
        progress,
        callbacks or (),
    )
    with run.folder if run.cluster.is_chief else contextlib.nullcontext():
        run.train(60 * (minutes or math.inf))
    run.signals.deliver()
    return run.step


def resumed(
    folder: PathLike, recipe: Recipe, origin: str | None = None
) -> tuple[keras.Model | None, Recipe]:
    """The network of the run in `folder`, and `recipe` with that run's way of fine-tuning.

    There is no network if the run is known to have started from something else than `origin`.
    """
    files = RunFolder(Path(folder), tensorboard=False)
    if not files.checkpoint.exists():
        return None, recipe
    tensors = read_tensors(files.checkpoint)
    if _migration.is_old(tensors):
        if not files.last.exists():
            raise FileNotFoundError(f"{files.last} is missing: name the run's network with --model")
        model = models.load(files.last)
        fine_tune = _migration.froze_batch_norm(tensors, model)
    else:
        checkpoint = Checkpoint.from_tensors(tensors, files.checkpoint)
        if origin not in (None, checkpoint.identity["origin"]):
            return None, recipe
        model, fine_tune = load_saved(checkpoint.model), checkpoint.identity["fine_tune"]
    del models.origins[model]
    return model, dataclasses.replace(recipe, fine_tune=fine_tune, freeze_batch_norm=fine_tune)


def generator_of(folder: PathLike) -> str | None:
    """The name of the generator that the run in `folder` has trained on, if any."""
    return _migration.generator_of(RunFolder(Path(folder), tensorboard=False))


class _Run:
    def __init__(
        self,
        model: keras.Model,
        source: Source,
        folder: RunFolder,
        recipe: Recipe,
        validation: Source | None,
        strategy: tf.distribute.Strategy,
        progress: bool,
        callbacks: Sequence[Any],
    ) -> None:
        self.started = time.monotonic()
        self.folder, self.recipe = folder, recipe
        self.cluster, self.signals = Cluster(strategy), HeldSignals()
        self.is_quiet = not (progress and self.cluster.is_chief)
        own = Batches(source, recipe, strategy)
        self.batches, judges = [own], [loss_for_batches(recipe, model, own.specs, self._say)]
        if recipe.generated_weight:
            labelled = dataclasses.replace(recipe, unsupervised=False)
            textures, began_on = data.default_textures(), generator_of(folder.path)
            generator, _ = data.default_generators(own.size, textures, began_on=began_on)
            self.batches.append(Batches(generator, labelled, strategy))
            judges.append(default_loss(model))
        self.network = Network(model, recipe, own.specs, strategy.num_replicas_in_sync)
        specs = (batches.specs for batches in self.batches)
        self.learner = Learner(
            self.network, recipe, strategy, list(zip(judges, specs, strict=True))
        )
        self.identity = _identity.describe(self.network, recipe, self.learner, self.batches)
        self.has_callbacks = bool(callbacks)
        own_callbacks = callbacks if self.cluster.is_chief else ()
        self.callbacks = Callbacks(own_callbacks, self.network, self.learner, recipe)
        scorer = None
        if validation is not None and (count := recipe.validation_pairs):
            scorer = Validation(self.network, self.learner, own, validation, count, bool(callbacks))
        self.results = Results(folder, self.network, scorer)
        self.step, self.seconds, self.is_stopped = 0, 0.0, False
        self.kept_weights = self.network.live.get_weights()
        self.row: dict[str, float] = {}

    def train(self, time_limit: float) -> None:
        try:
            checkpoint = self._read_checkpoint() if self.cluster.is_chief else None
            with self.callbacks.running():
                self._resume(checkpoint)
                if self._share_done() >= 1:
                    self._say(f"{self.folder.path} had already finished, so nothing was trained.")
                elif not self.is_stopped:
                    self._say(f"{'Resuming at' if self.step else 'Starting at'} step {self.step}.")
                    self._take_steps(time_limit)
                    self._say(self.results.summary() if self.cluster.is_chief else "")
                if self.callbacks:  # which may now restore the weights that they like best
                    self.network.live.set_weights(self.kept_weights)
                    self.callbacks.end_run(self.row)
                    self.kept_weights = self.network.live.get_weights()
            # No worker may leave while the chief still writes.
            self.cluster.from_chief([0.0])
        finally:
            self.network.model.set_weights(self.kept_weights)

    def _resume(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self._restore(checkpoint)
            with self.learner.optimizer.averaged():
                self.kept_weights = self.network.live.get_weights()
            # A start that was killed while a callback stopped it ends as it would have.
            self.callbacks.stop = checkpoint.stops and not self.results.is_logged(self.step)
            if checkpoint.identity == self.identity and checkpoint.model:
                self._complete(checkpoint)
            else:
                self._save(checkpoint.row, ends_epoch=checkpoint.ends_epoch)
        elif self.cluster.is_chief and self.results.validates and self.recipe.adapts:
            # The start is the first best model, so that only a better one takes its place.
            self._save({"step": 0, "seconds": 0.0})
        step, seconds = self.cluster.from_chief([self.step, self.seconds])
        self.step, self.seconds = int(step), float(seconds)
        self._follow_chief()

    def _restore(self, checkpoint: Checkpoint) -> None:
        for group, variables in self.learner.variables.items():
            if group == "rate" and checkpoint.rate != self.learner.optimizer.first_rate:
                continue  # this start was given another
            # A run may take up float16 at any start, and then has no loss scale yet.
            for variable, array in zip(variables, checkpoint.arrays.get(group, ()), strict=False):
                variable.assign(array)
        self.callbacks.restore(checkpoint.callbacks, checkpoint.arrays)

    def _follow_chief(self) -> None:
        """Only the chief reads the checkpoint and runs the callbacks."""
        self.cluster.copy_from_chief([*itertools.chain(*self.learner.variables.values())])
        self.is_stopped = bool(self.cluster.from_chief([self.callbacks.stop])[0])
        if not self.cluster.is_chief:
            with self.learner.optimizer.averaged():
                self.kept_weights = self.network.live.get_weights()

    def _read_checkpoint(self) -> Checkpoint | None:
        if not self.folder.checkpoint.exists():
            return None
        tensors = read_tensors(self.folder.checkpoint)
        if _migration.is_old(tensors):
            checkpoint = _migration.migrate(tensors, self.folder, self.network, self.identity)
        else:
            checkpoint = Checkpoint.from_tensors(tensors, self.folder.checkpoint)
        self.step, self.seconds = checkpoint.step, checkpoint.seconds
        _identity.check(checkpoint, self.identity, self.folder.path, self._share_done() >= 1)
        self.identity |= checkpoint.identity | {key: self.identity[key] for key in _MAY_CHANGE}
        return checkpoint

    def _warm_up(self) -> Iterator[tuple[Any, ...]]:
        """Traces the step while the first batch is made.

        Two programs never compile at once: XLA could break a CUDA graph that one is recording.
        """
        batches = zip(*(each.starting_at(self.step) for each in self.batches), strict=True)
        if not self.learner.xla or self.cluster.is_distributed:
            return batches
        with ThreadPoolExecutor() as pool:
            first = pool.submit(next, batches)
            self.learner.trace(first.exception)
        return itertools.chain([first.result()], batches)

    def _take_steps(self, time_limit: float) -> None:
        look_every = _GPU_STEPS_PER_LOOK if tf.config.get_visible_devices("GPU") else 1
        timed = self.recipe.length_minutes
        batches = self._warm_up()
        batch = next(batches)
        self.learner.optimizer.follow_the_clock(self._share_done())
        with self.signals:
            self.callbacks.begin_step(self.step)
            self.learner.first_step(batch, self._say)
            origin = time.monotonic() - self.seconds
            self._say(f"The first step came after {time.monotonic() - self.started:.0f} s.")
            total, unit = (round(60 * timed), "s") if timed else (self.recipe.steps, "step")
            done = round(total * self._share_done())
            with tqdm(total=total, initial=done, unit=unit, disable=self.is_quiet) as bar:
                while True:
                    self.callbacks.end_step(self.step)
                    self.step += 1
                    due = self.step % self.recipe.checkpoint_every == 0
                    stopped = (
                        self.signals.received or self.callbacks.stop
                    ) and self.cluster.is_alone
                    if due or stopped or self.step % look_every == 0 or self._share_done() >= 1:
                        if self._look(batch, due, origin, time_limit, bar):
                            break
                        self.learner.optimizer.follow_the_clock(self._share_done())
                    self.callbacks.begin_step(self.step)
                    self.learner.step(batch := next(batches))
        if self.signals.received and self.cluster.is_chief:
            saved = f"stopped the run at step {self.step}, which {self.folder.checkpoint} holds"
            print(f"{self.signals.received.name} {saved}.", file=sys.stderr)
        elif self.is_stopped:
            self._say(f"A callback stopped the run at step {self.step}.")
        elif self._share_done() < 1:
            self._say("The time is up. Start the run again to go on.")

    def _look(self, batch: Any, due: bool, origin: float, time_limit: float, bar: tqdm) -> bool:
        """Reports, writes a checkpoint if one is due, and tells whether the run stops."""
        means = self.learner.scores.means()
        self._check_finite([means["loss"]], "the loss")
        now, received = time.monotonic(), [self.signals.received == each for each in SIGNALS]
        (self.seconds, spent), (self.is_stopped, *received) = self.cluster.agree(
            [now - origin, now - self.started], [self.callbacks.stop, *received]
        )
        self.signals.received = next(itertools.compress(SIGNALS, received), self.signals.received)
        ends = self._share_done() >= 1 or self.is_stopped
        pauses = spent > time_limit or any(received)
        if due or ends or pauses:
            row = {"step": self.step, "seconds": round(self.seconds, 1)}
            row = row | {"learning_rate": self.learner.optimizer.learning_rate()} | means | row
            ends_epoch = self.has_callbacks and (due or ends)
            # Whoever sends a signal will not wait long, and validation may have to compile.
            hurried = any(received) and not ends_epoch
            self._save(row, self.cluster.first_replica(batch[0]), hurried, ends_epoch)
            self.learner.scores.reset()
            if ends_epoch:
                self._follow_chief()
        steps = {"step": str(self.step)} if self.recipe.length_minutes else {}
        bar.set_postfix(steps | means | self.results.latest, refresh=False)
        bar.update(round((bar.total or 0) * min(self._share_done(), 1)) - bar.n)
        return ends or pauses or self.is_stopped

    def _save(
        self,
        row: dict[str, float],
        batch: Any = None,
        hurried: bool = False,
        ends_epoch: bool = False,
    ) -> None:
        arrays = self._arrays()
        self._check_finite([*arrays["weights"], *arrays["optimizer"]], "a weight")
        with self.learner.optimizer.averaged():
            self.kept_weights = self.network.live.get_weights()
            model = self.network.saved() if self.cluster.is_chief else b""
        if self.cluster.is_chief:
            self._complete(self._write(row, arrays, model, ends_epoch), batch, hurried)

    def _arrays(self) -> dict[str, list[np.ndarray]]:
        return {
            group: [np.asarray(variable.numpy()) for variable in variables]
            for group, variables in self.learner.variables.items()
        }

    def _write(self, row: Any, arrays: Any, model: bytes, ends_epoch: bool) -> Checkpoint:
        counts, best_weights = self.callbacks.state()
        checkpoint = Checkpoint(
            *(self.identity, self.step, self.seconds, row, arrays | best_weights, model),
            saved=digest(self.kept_weights),
            rate=self.learner.optimizer.first_rate,
            callbacks=counts,
            ends_epoch=ends_epoch,
            stops=self.callbacks.stop,
        )
        self.folder.write(self.folder.checkpoint, checkpoint.to_bytes())
        return checkpoint

    def _complete(self, checkpoint: Checkpoint, batch: Any = None, hurried: bool = False) -> None:
        """Writes all that follows from a checkpoint, as far as it is missing."""
        is_logged = self.results.is_logged(self.step)
        tells_callbacks = checkpoint.ends_epoch and self.callbacks and not is_logged
        with self.learner.optimizer.averaged():
            scores, shown = self.results.write_models(checkpoint, validate=not hurried)
            self.row = checkpoint.row | scores
            if tells_callbacks:
                self.row = self.callbacks.end_epoch(self.row)
        if tells_callbacks:  # they have counted, and may have changed the rate
            self._write(self.row, self._arrays(), checkpoint.model, ends_epoch=False)
        if not is_logged:
            self.folder.log(self.row, shown or (() if batch is None else pictures_of(batch)))

    def _share_done(self) -> float:
        if self.recipe.length_minutes:
            return self.seconds / (60 * self.recipe.length_minutes)
        return self.step / self.recipe.steps

    def _check_finite(self, values: list[Any], what: str) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise DivergedError(
                f"{what} is not finite at step {self.step}, so training stopped and left "
                f"{self.folder.path} as it was: try a lower learning rate"
            )

    def _say(self, line: str) -> None:
        if line and not self.is_quiet:
            print(line, file=sys.stderr)
