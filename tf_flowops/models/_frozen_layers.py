"""Records in a model's config which of its layers are frozen."""

from collections.abc import Iterator, Sequence

import keras

from tf_flowops._core.keras_internals import all_layers


def describe(model: keras.Model) -> list[list[int]]:
    return sorted(place for place, layer in _places(model) if not layer.trainable)


def restore(model: keras.Model, description: Sequence[Sequence[int]]) -> None:
    frozen = list(map(list, description))
    for place, layer in _places(model):
        layer.trainable = place not in frozen


def _places(model: keras.Model) -> Iterator[tuple[list[int], keras.Layer]]:
    """Each layer with weights, parents first, by the number of its first weight and their count."""
    numbers = {id(weight): number for number, weight in enumerate(model.weights)}
    for layer in all_layers(model):
        if weights := layer.weights:
            yield [numbers[id(weights[0])], len(weights)], layer
