"""Keras's callbacks in a run. An epoch is the steps from one checkpoint to the next."""

import contextlib
import numbers
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras import callbacks as known

from tf_flowops._core.keras_internals import direction_of, replaced
from tf_flowops.training._learner import Learner
from tf_flowops.training._network import Network
from tf_flowops.training._recipe import Recipe

_NEEDLESS = {
    known.BackupAndRestore: "a run resumes from its own checkpoint",
    known.SwapEMAWeights: "a run already validates and saves the average",
}
_SET_THE_RATE = (known.LearningRateScheduler, known.ReduceLROnPlateau)
_MONITORS = (known.EarlyStopping, known.ModelCheckpoint, known.ReduceLROnPlateau)
_MONITORS_STATE = ("best", "best_epoch", "wait", "cooldown_counter")
_ERRORS = ("loss", "epe", "warping_error")
_BEST_WEIGHTS = "best weights of callback {}"


class Callbacks:
    def __init__(
        self, callbacks: Sequence[Any], network: Network, learner: Learner, recipe: Recipe
    ) -> None:
        self._network, self._learner, self._recipe = network, learner, recipe
        self._each = keras.tree.flatten(callbacks)
        for callback in self._each:
            self._check(callback)
        self._all = known.CallbackList(self._each, add_history=False)
        # Their logs make the host wait for the device at every step.
        self._read_every_step = any(map(_reads_every_step, self._each))
        self._is_in_epoch = False

    def __bool__(self) -> bool:
        return bool(self._each)

    @property
    def stop(self) -> bool:
        return bool(self) and any(model.stop_training for model in self._models)

    @stop.setter
    def stop(self, value: bool) -> None:
        for model in self._models:
            model.stop_training = value

    @property
    def _models(self) -> list[keras.Model]:
        """Callbacks get the one that is trained, but may know the user's."""
        return [self._network.live, self._network.model]

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        if not self:
            yield
            return
        every, self.stop = self._recipe.checkpoint_every, False
        epochs = None if self._recipe.length_minutes else -(-self._recipe.steps // every)
        with replaced(self._network.live, optimizer=self._learner.optimizer.keras):
            self._all.set_model(self._network.live)
            self._all.set_params({"verbose": 0, "epochs": epochs, "steps": every})
            self._all.on_train_begin()
            yield

    def begin_step(self, step: int) -> None:
        """`step` is the number of those before it."""
        if not self:
            return
        epoch, batch = divmod(step, self._recipe.checkpoint_every)
        if not self._is_in_epoch:
            rate = self._learner.optimizer.rate
            before = None if rate is None else rate.numpy()
            self._all.on_epoch_begin(epoch)
            if batch and rate is not None:  # this epoch's change is in the checkpoint
                rate.assign(before)
            self._is_in_epoch = True
        self._all.on_train_batch_begin(batch)

    def end_step(self, step: int) -> None:
        if self._read_every_step:
            batch = step % self._recipe.checkpoint_every
            self._all.on_train_batch_end(batch, self._learner.scores.means())

    def end_epoch(self, row: dict[str, float]) -> dict[str, float]:
        """The curve's row, with any numbers that the callbacks add to their logs."""
        logs = _as_logs(row)
        given = set(logs)
        for callback in self._each:  # a `CallbackList` would hand them a copy
            callback.on_epoch_end((int(row["step"]) - 1) // self._recipe.checkpoint_every, logs)
        self._is_in_epoch = False
        added = {name: logs[name] for name in logs if name not in given | set(row)}
        return row | {name: float(value) for name, value in added.items() if _is_number(value)}

    def end_run(self, row: dict[str, float]) -> None:
        if self:
            self._all.on_train_end(_as_logs(row))

    def state(self) -> tuple[list[Any], dict[str, list[np.ndarray]]]:
        """What Keras's own callbacks have counted, and the weights that they have kept."""
        counts, weights = [], {}
        for number, callback in enumerate(self._monitors):
            values = {name: getattr(callback, name, None) for name in _MONITORS_STATE}
            own = {name: np.asarray(x).item() for name, x in values.items() if x is not None}
            counts.append([_label(callback), own])
            if getattr(callback, "best_weights", None):
                weights[_BEST_WEIGHTS.format(number)] = callback.best_weights
        return counts, weights

    def restore(self, counts: list[Any], arrays: dict[str, list[np.ndarray]]) -> None:
        for number, (callback, (label, own)) in enumerate(
            zip(self._monitors, counts, strict=False)
        ):
            if label == _label(callback):
                vars(callback).update(own)
                if weights := arrays.get(_BEST_WEIGHTS.format(number)):
                    callback.best_weights = weights

    @property
    def _monitors(self) -> list[Any]:
        return [callback for callback in self._each if isinstance(callback, _MONITORS)]

    def _check(self, callback: Any) -> None:
        name = type(callback).__name__
        if not isinstance(callback, known.Callback):
            raise ValueError(f"callbacks must be Keras's Callback objects, got a {name}")
        for kind, reason in _NEEDLESS.items():
            if isinstance(callback, kind):
                raise ValueError(f"leave out {name}: {reason}")
        if isinstance(callback, _SET_THE_RATE) and self._learner.optimizer.rate is None:
            raise ValueError(
                f"{name} cannot set a learning rate that follows a schedule: give the Recipe an "
                "optimizer whose rate is a number, and no learning_rate"
            )
        if isinstance(callback, _MONITORS) and callback.mode == "auto":
            callback.mode = self._mode_of(callback)

    def _mode_of(self, callback: Any) -> str:
        """Keras would look for the metric only among the compiled ones, and after an epoch."""
        score = callback.monitor.removeprefix("validation_").removeprefix("val_")
        groups = (getattr(each, "metrics", None) or [each] for each in self._learner.scores.extras)
        directions = {each.name: direction_of(each) for group in groups for each in group}
        if direction := directions.get(score) or (score.endswith(_ERRORS) and "down"):
            return "max" if direction == "up" else "min"
        raise ValueError(
            f"{type(callback).__name__} cannot tell whether {callback.monitor} should rise or "
            'fall: give it mode="max" or mode="min"'
        )


def _as_logs(row: dict[str, float]) -> dict[str, float]:
    """Keras calls the curve's `validation_epe` `val_epe`. Callbacks get both."""
    logs = {name: value for name, value in row.items() if name not in ("step", "seconds")}
    return logs | {name.replace("validation_", "val_", 1): value for name, value in logs.items()}


def _reads_every_step(callback: known.Callback) -> bool:
    return (
        any(
            getattr(getattr(callback, name), "__func__", None) is not getattr(known.Callback, name)
            for name in ("on_batch_end", "on_train_batch_end")
        )
        and getattr(callback, "save_freq", None) != "epoch"
    )


def _label(callback: Any) -> str:
    return f"{type(callback).__name__} of {callback.monitor}"


def _is_number(value: Any) -> bool:
    return np.ndim(value) == 0 and isinstance(np.asarray(value).item(), numbers.Real)
