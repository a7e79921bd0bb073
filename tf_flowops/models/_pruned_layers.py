"""Swaps a built model's convolutions for pruned ones, and records that in its config."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import keras

from tf_flowops._core.keras_internals import exchange_part
from tf_flowops.layers import SparseConv2D


class Place(NamedTuple):
    """An attribute of a layer, or one item of a list there, that holds another layer."""

    owner: keras.layers.Layer
    attribute: str
    item: int | None
    layer: keras.layers.Layer

    def put(self, layer: keras.layers.Layer) -> None:
        exchange_part(self.owner, self.layer, layer)
        if self.item is None:
            setattr(self.owner, self.attribute, layer)
        else:
            getattr(self.owner, self.attribute)[self.item] = layer


def places(owner: keras.layers.Layer, prefix: str = "") -> Iterator[tuple[str, Place]]:
    """Every layer inside `owner` by its path, such as "decoders.0.head", parents first."""
    for attribute, value in vars(owner).items():
        items = enumerate(value) if isinstance(value, list) else [(None, value)]
        for item, layer in items:
            if isinstance(layer, keras.layers.Layer) and not attribute.startswith("_"):
                path = prefix + attribute + ("" if item is None else f".{item}")
                yield path, Place(owner, attribute, item, layer)
                yield from places(layer, f"{path}.")


def describe(model: keras.Model) -> dict[str, dict[str, Any]]:
    return {
        path: {"sparsity": place.layer.sparsity, "algorithm": place.layer.algorithm}
        for path, place in places(model)
        if isinstance(place.layer, SparseConv2D)
    }


def restore(model: keras.Model, description: dict[str, dict[str, Any]]) -> None:
    """Prunes the layers that `describe` named."""
    by_path = dict(places(model))
    for path, options in description.items():
        place = by_path[path]
        place.put(
            SparseConv2D.from_conv2d(place.layer, **options, reference_ops=model.reference_ops)
        )
