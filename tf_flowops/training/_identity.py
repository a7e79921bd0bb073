"""What a run is. It resumes only as that."""

import collections
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import keras

from tf_flowops import data, models
from tf_flowops._core.keras_internals import all_layers, compiled_loss
from tf_flowops.training._batches import Batches
from tf_flowops.training._checkpoint import Checkpoint, digest
from tf_flowops.training._learner import Learner
from tf_flowops.training._network import Network
from tf_flowops.training._recipe import Recipe

# Settings that may change between the starts of a run, or that are compared elsewhere.
_FREE = ("name", "dtype", "trainable", "iterations", "reference_ops", "synchronized")
GENERATED, LABELLED, UNLABELLED = "generated pairs", "labelled pairs", "unlabelled frames"


def describe(
    network: Network, recipe: Recipe, learner: Learner, batches: Sequence[Batches]
) -> dict[str, Any]:
    model, trained = network.model, set(map(id, network.trainable))
    sources, pairs = [each.source for each in batches], batches[0].stream.pairs
    files = GENERATED if isinstance(sources[0], data.Generator) else LABELLED
    identity = {
        "network": type(model).__name__,
        "shapes": [list(weight.shape) for weight in model.weights],
        "settings": dict(_settings(model)),
        "frozen": [n for n, each in enumerate(network.live.weights) if id(each) not in trained],
        "optimizer": learner.optimizer.name,
        "optimizer's variables": len(learner.variables["optimizer"]),
        "loss": _loss(
            model.loss if learner.losses[0] is compiled_loss(model) else learner.losses[0]
        ),
        "data": UNLABELLED if len(batches[0].specs) == 1 else files,
        "pairs": _names(pairs) if pairs else None,
        "generator": next((s.name for s in sources if isinstance(s, data.Generator)), None),
        "fine_tune": recipe.fine_tune,
        "origin": models.origins.get(model),
        "start": digest(model.get_weights()),
    }
    return json.loads(json.dumps(identity))


def check(checkpoint: Checkpoint, asked: dict[str, Any], folder: Path, finished: bool) -> None:
    """Refuses to resume as something else. What a checkpoint does not record is not compared."""
    own = asked | checkpoint.identity
    present = checkpoint.saved or digest(checkpoint.arrays["weights"])
    differences = list(_differences(own, asked, present))
    if finished and own["pairs"] not in (None, asked["pairs"]) and not differences:
        differences = ["it has finished on other pairs"]
    if differences:
        raise ValueError(
            f"{folder} holds another run: {'; '.join(differences)}. Resume it as it began, or "
            "choose another folder"
        )


def _differences(own: dict[str, Any], asked: dict[str, Any], present: str) -> Iterator[str]:
    if own["network"] != asked["network"]:
        yield f"its network is a {own['network']}, not a {asked['network']}"
    elif changed := _first_change(own["settings"], asked["settings"]):
        yield f"its network has {changed}"
    elif own["shapes"] != asked["shapes"]:
        yield "its network has weights of other shapes"
    elif own["frozen"] != asked["frozen"]:
        yield "it has other frozen layers"
    # Random weights stand for any start. Others must be the run's first weights, or its present.
    is_meant = own["fine_tune"] or asked["fine_tune"] or asked["origin"]
    is_other = is_meant and asked["start"] not in (own["start"], present)
    if is_other or own["fine_tune"] != asked["fine_tune"]:
        yield _other_start(own, asked)
    for name in ("optimizer", "data"):
        if own[name] != asked[name]:
            yield f"its {name} is {own[name]}, not {asked[name]}"
    count = "optimizer's variables"
    is_like = all(own[name] == asked[name] for name in ("optimizer", "frozen", "shapes"))
    if is_like and own[count] != asked[count]:
        yield f"its optimizer has other settings, with {own[count]} variables, not {asked[count]}"
    if own["loss"]["class"] != asked["loss"]["class"]:
        yield f"its loss is {own['loss']['class']}, not {asked['loss']['class']}"
    elif changed := _first_change(own["loss"], asked["loss"]):
        yield f"its loss has {changed}"


def _other_start(own: dict[str, Any], asked: dict[str, Any]) -> str:
    first, second = (
        run["origin"] or ("trained weights" if run["fine_tune"] else "random weights")
        for run in (own, asked)
    )
    if first != second:
        return f"it started from {first}, not from {second}"
    if own["fine_tune"] != asked["fine_tune"]:
        return f"it has fine_tune={own['fine_tune']}"
    return f"it started from other weights than these ({second})"


def _first_change(own: dict[str, Any], asked: dict[str, Any]) -> str:
    """A setting that only one side has comes from another version of Keras or of this package."""
    changed = (name for name in own if name in asked and own[name] != asked[name])
    return next((f"{name} {own[name]!r}, not {asked[name]!r}" for name in changed), "")


def _settings(model: keras.Model) -> Iterator[tuple[str, Any]]:
    """The plain values in the model's config, and in those of a user's layers."""
    counts: collections.Counter[str] = collections.Counter()
    for layer in [model] if isinstance(model, models.BuiltModel) else all_layers(model):
        kind = type(layer).__name__
        counts[kind] += 1
        try:
            config = layer.get_config()
        except NotImplementedError:  # a part that its owner's constructor makes needs none
            continue
        for name, value in config.items():
            if isinstance(value, int | float | str) and name not in _FREE:
                yield name if layer is model else f"{name} of {kind} {counts[kind]}", value


def _loss(loss: Any) -> dict[str, Any]:
    """Its class, and the plain values in its config. A teacher is no such value."""
    if not isinstance(loss, keras.Loss):
        parts = keras.tree.flatten_with_path(loss)
        return {"class": ", ".join(" ".join([*map(str, path), _name(x)]) for path, x in parts)}
    config = loss.get_config() | {"name": "", "class": type(loss).__name__}
    plain = {
        name: value
        for name, value in config.items()
        if all(isinstance(each, int | float | str | None) for each in keras.tree.flatten(value))
    }
    return keras.saving.serialize_keras_object(plain)


def _name(loss: Any) -> str:
    return loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)


def _names(pairs: Sequence[data.Pair]) -> str:
    """It stays the same when the data set's folder moves."""
    names = [Path(pair.first).parts[-1:] for pair in pairs]
    return hashlib.sha256(repr(names).encode()).hexdigest()
