"""Starts or resumes a run."""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import keras
import tensorflow as tf

from tf_flowops import models
from tf_flowops._core.files import PathLike
from tf_flowops._native.xla import tune_xla
from tf_flowops.training import _migration
from tf_flowops.training._batches import Source
from tf_flowops.training._checkpoint import Checkpoint, read_tensors
from tf_flowops.training._folder import RunFolder
from tf_flowops.training._loop import take_steps
from tf_flowops.training._network import load_saved
from tf_flowops.training._recipe import Recipe
from tf_flowops.training._run import Run
from tf_flowops.training._signals import HeldSignals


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
    run = Run(
        model,
        source,
        RunFolder(Path(folder), tensorboard),
        (recipe or Recipe()).for_model(model),
        validation,
        strategy or tf.distribute.get_strategy(),
        progress,
        callbacks or (),
    )
    signals = HeldSignals()
    with run.folder if run.cluster.is_chief else contextlib.nullcontext(), run.resumed():
        if run.share_done() >= 1:
            run.say(f"{run.folder.path} had already finished, so nothing was trained.")
        elif not run.is_stopped:
            run.say(f"{'Resuming at' if run.step else 'Starting at'} step {run.step}.")
            take_steps(run, signals, 60 * (minutes or math.inf))
            run.say(run.results.summary() if run.cluster.is_chief else "")
    signals.deliver()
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
