"""What follows from a checkpoint: the model files and the validation."""

import math
from typing import Any

from tf_flowops.training._checkpoint import Checkpoint
from tf_flowops.training._folder import RunFolder
from tf_flowops.training._network import Network
from tf_flowops.training._validation import Validation

_NAMES = {
    "validation_epe": "end-point error",
    "validation_warping_error": "warping error",
    "validation_loss": "loss",
}


class Results:
    """The curve's row is written last, so a checkpoint that has one has everything."""

    def __init__(self, folder: RunFolder, network: Network, validation: Validation | None) -> None:
        self._folder, self._network, self._validation = folder, network, validation
        self._best_error: float | None = None
        self.validates = validation is not None
        self.latest: dict[str, float] = {}

    def is_logged(self, step: int) -> bool:
        return any(int(row["step"]) == step for row in self._folder.rows())

    def write_models(
        self, checkpoint: Checkpoint, validate: bool
    ) -> tuple[dict[str, float], tuple[Any, ...]]:
        """Writes those that are missing or stale. Returns any validation's scores and pictures.

        The network must hold the weights of the checkpoint's model.
        """
        folder = self._folder
        if not (folder.last.exists() and folder.last.read_bytes() == checkpoint.model):
            folder.write(folder.last, checkpoint.model)
        is_done = self.is_logged(checkpoint.step) and folder.is_whole(folder.best)
        if is_done or not (self._validation and validate):
            return {}, ()
        scores, shown = self._validation.run()
        column, error = next(iter(scores.items()))
        if error < self._error_of_best(self._validation):
            folder.write(folder.best, checkpoint.model)
            self._best_error = error
        self.latest = {column: error}
        return scores, shown

    def summary(self) -> str:
        """Whether fine-tuning has helped, for a run that scored its start."""
        column = next(iter(self.latest), "")
        scores = [(float(r[column]), r["step"]) for r in self._folder.rows() if r.get(column)]
        if len(scores) < 2 or scores[0][1] != "0":
            return ""
        name = _NAMES[column]
        best, step = min(scores, key=lambda score: score[0])
        told = f"The held-out {name} was {scores[0][0]:.3f} and is now {scores[-1][0]:.3f}. "
        if step == "0":
            return (
                f"{told}Training has not helped, so {self._folder.best} is the model it began with."
            )
        return f"{told}{self._folder.best} is from step {step}, with {best:.3f}."

    def _error_of_best(self, validation: Validation) -> float:
        """Scored anew on every start, since the validation data may have changed."""
        if not self._folder.is_whole(self._folder.best):
            return math.inf
        if self._best_error is None:
            with self._network.with_weights_of(self._folder.best):
                self._best_error = next(iter(validation.run()[0].values()))
        return self._best_error
