"""Fits a run's loss to the labels that its examples have."""

from collections.abc import Callable
from typing import Any

import keras

from tf_flowops import losses
from tf_flowops.training._network import overrides
from tf_flowops.training._recipe import Recipe

_OF_ONE_FLOW = (losses.EndPoint, losses.Mixture, losses.MultiScale, losses.Sequence)


def loss_for_batches(
    recipe: Recipe, model: keras.Model, specs: Any, say: Callable[[str], None]
) -> Any:
    """A model with its own `compute_loss` may make anything of its labels, or do without."""
    loss, decides = recipe.loss_for(model), overrides(model, "compute_loss")
    _, labels, _ = keras.utils.unpack_x_y_sample_weight(specs)
    is_named = recipe.loss is not None or recipe.unsupervised
    if labels is None and model.compiled and model.loss is None and not is_named:
        return {}  # as in `fit`, it learns from `add_loss` alone
    does_without = not getattr(loss, "needs_labels", True) or getattr(loss, "reads_frames", False)
    if labels is None and not (does_without or decides):
        raise ValueError("the data has no flow, so it needs unsupervised training")
    if type(loss) not in _OF_ONE_FLOW or not keras.tree.is_nested(labels):
        return loss
    has_flow = isinstance(labels, dict) and "flow" in labels
    names = list(labels) if isinstance(labels, dict) else f"a tuple of {len(labels)}"
    advice = "give the Recipe a loss for each, or the model a compute_loss"
    if not (has_flow or decides):
        raise ValueError(
            f"{type(loss).__name__} reads one flow, but the labels are {names}: {advice}"
        )
    if len(labels) > 1 and not decides:
        say(f'Of the labels {names}, only "flow" is learned. For the others, {advice}.')
    return {"flow": loss} if has_flow else loss
