"""What follows from a checkpoint: the model files, the validation and the curve's row."""

import math
from collections.abc import Callable
from typing import Any

from tf_flowops.training._checkpoint import Checkpoint
from tf_flowops.training._folder import RunFolder
from tf_flowops.training._network import Network
from tf_flowops.training._validation import Validation


class Results:
    """The row is written last, so a checkpoint that has one has everything."""

    def __init__(
        self,
        folder: RunFolder,
        network: Network,
        validation: Validation | None,
        uses_xla: Callable[[], bool],
    ) -> None:
        self._folder, self._network, self._validation = folder, network, validation
        self._uses_xla = uses_xla
        self._best_error: float | None = None
        self.validates = validation is not None
        self.latest: dict[str, float] = {}

    def complete(self, checkpoint: Checkpoint, batch: Any = None, validate: bool = True) -> None:
        """Writes whatever is missing or stale. The network must hold the checkpoint's weights."""
        folder = self._folder
        if not (folder.last.exists() and folder.last.read_bytes() == checkpoint.model):
            folder.write(folder.last, checkpoint.model)
        is_logged = any(int(row["step"]) == checkpoint.step for row in folder.rows())
        row, shown = checkpoint.row, () if batch is None else (batch[0][0], *batch[1:2])
        if self._validation and validate and not (is_logged and folder.is_whole(folder.best)):
            error, shown = self._validation.run(self._uses_xla())
            if error < self._error_of_best(self._validation):
                folder.write(folder.best, checkpoint.model)
                self._best_error = error
            self.latest = {self._validation.column: error}
            row = row | self.latest
        if not is_logged:
            folder.log(row, shown)

    def summary(self) -> str:
        """Whether fine-tuning has helped, for a run that scored its start."""
        column = self._validation.column if self._validation else ""
        scores = [(float(r[column]), r["step"]) for r in self._folder.rows() if r.get(column)]
        if len(scores) < 2 or scores[0][1] != "0":
            return ""
        name = "end-point" if column.endswith("epe") else "warping"
        best, step = min(scores, key=lambda score: score[0])
        told = f"The held-out {name} error was {scores[0][0]:.3f} and is now {scores[-1][0]:.3f}. "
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
                self._best_error = validation.run(self._uses_xla())[0]
        return self._best_error
