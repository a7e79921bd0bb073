"""What every gradient hook needs from its op."""

from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow as tf

Gradients = list[tf.Tensor | None]


def attributes(op: tf.Operation, names: Iterable[str]) -> dict[str, Any]:
    values = {name: op.get_attr(name) for name in names}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def wanted(op: tf.Operation) -> list[bool]:
    """For each input, whether anything will read its gradient."""
    skipped = getattr(op, "skip_input_indices", None) or ()
    return [index not in skipped for index in range(len(op.inputs))]


def keep_wanted(gradients: Sequence[tf.Tensor], wants: Sequence[bool]) -> Gradients:
    """Replaces the empty tensors that a gradient op returns for the rest with None."""
    return [gradient if want else None for gradient, want in zip(gradients, wants, strict=True)]
