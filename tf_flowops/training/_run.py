"""A run's parts and its state, which it saves and resumes."""

import contextlib
import dataclasses
import itertools
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import data
from tf_flowops.training import _identity, _migration
from tf_flowops.training._batches import Batches, Source
from tf_flowops.training._callbacks import Callbacks
from tf_flowops.training._checkpoint import Checkpoint, digest, read_tensors
from tf_flowops.training._cluster import Cluster
from tf_flowops.training._folder import RunFolder
from tf_flowops.training._learner import Learner
from tf_flowops.training._loss import loss_for_batches
from tf_flowops.training._network import Network
from tf_flowops.training._recipe import Recipe, default_loss
from tf_flowops.training._results import Results
from tf_flowops.training._validation import Validation, pictures_of

_MAY_CHANGE = ("pairs", "generator")


class DivergedError(ValueError):
    """The loss or a weight is no longer finite."""


class Run:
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
        self.cluster = Cluster(strategy)
        self.is_quiet = not (progress and self.cluster.is_chief)
        own = Batches(source, recipe, strategy)
        self.batches, judges = [own], [loss_for_batches(recipe, model, own.specs, self.say)]
        if recipe.generated_weight:
            labelled = dataclasses.replace(recipe, unsupervised=False)
            textures, began_on = data.default_textures(), _migration.generator_of(folder)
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
        if validation is not None and self.cluster.is_chief and (count := recipe.validation_pairs):
            scorer = Validation(self.network, self.learner, own, validation, count, bool(callbacks))
            scorer.rehearse()
        self.results = Results(folder, self.network, scorer)
        self.step, self.seconds, self.is_stopped = 0, 0.0, False
        self.kept_weights = self.network.live.get_weights()
        self.row: dict[str, float] = {}

    @contextlib.contextmanager
    def resumed(self) -> Iterator[None]:
        """A context for taking steps. It leaves the model with the last saved weights."""
        try:
            checkpoint = self._read_checkpoint() if self.cluster.is_chief else None
            with self.callbacks.running():
                self._resume(checkpoint)
                yield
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
                self.save(checkpoint.row, ends_epoch=checkpoint.ends_epoch)
        elif self.cluster.is_chief and self.results.validates and self.recipe.adapts:
            # The start is the first best model, so that only a better one takes its place.
            self.save({"step": 0, "seconds": 0.0})
        step, seconds = self.cluster.from_chief([self.step, self.seconds])
        self.step, self.seconds = int(step), float(seconds)
        self.follow_chief()

    def _restore(self, checkpoint: Checkpoint) -> None:
        for group, variables in self.learner.variables.items():
            if group == "rate" and checkpoint.rate != self.learner.optimizer.first_rate:
                continue  # this start was given another
            # A run may take up float16 at any start, and then has no loss scale yet.
            for variable, array in zip(variables, checkpoint.arrays.get(group, ()), strict=False):
                variable.assign(array)
        self.callbacks.restore(checkpoint.callbacks, checkpoint.arrays)

    def follow_chief(self) -> None:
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
        _identity.check(checkpoint, self.identity, self.folder.path, self.share_done() >= 1)
        self.identity |= checkpoint.identity | {key: self.identity[key] for key in _MAY_CHANGE}
        return checkpoint

    def save(
        self,
        row: dict[str, float],
        batch: Any = None,
        hurried: bool = False,
        ends_epoch: bool = False,
    ) -> None:
        arrays = self._arrays()
        self.check_finite([*arrays["weights"], *arrays["optimizer"]], "a weight")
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

    def share_done(self) -> float:
        if self.recipe.length_minutes:
            return self.seconds / (60 * self.recipe.length_minutes)
        return self.step / self.recipe.steps

    def check_finite(self, values: list[Any], what: str) -> None:
        if not all(np.isfinite(value).all() for value in values):
            raise DivergedError(
                f"{what} is not finite at step {self.step}, so training stopped and left "
                f"{self.folder.path} as it was: try a lower learning rate"
            )

    def say(self, line: str) -> None:
        if line and not self.is_quiet:
            print(line, file=sys.stderr)
