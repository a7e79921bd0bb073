"""Our ops in PyTorch and torchvision, which run in processes that never import TensorFlow."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Example:
    """A row's inputs in our layout, and what our op makes of them."""

    op: str
    options: dict[str, Any]
    inputs: list[np.ndarray]
    watched: list[int]
    expected: np.ndarray  # the first output, if there are several
