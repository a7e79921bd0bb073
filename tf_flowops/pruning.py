"""Magnitude pruning of Keras models."""

from collections.abc import Collection
from typing import Any

import keras
import numpy as np

from tf_flowops._core.arguments import choice
from tf_flowops._core.keras_internals import all_layers
from tf_flowops.layers import ALGORITHMS, SparseConv2D, check_sparsity
from tf_flowops.models import FlowModel, places

__all__ = ["sparsify"]

_CONVOLUTIONS = (keras.layers.Conv2D, SparseConv2D)


def sparsify(
    model: keras.Model, sparsity: float, *, algorithm: str = "auto", skip: Collection[str] = ()
) -> keras.Model:
    """An uncompiled copy in which each `Conv2D` is a `SparseConv2D` of its largest weights.

    The copy has weights of its own. It fine-tunes with `fit`, and saves only its non-zeros.

    Args:
        model: A built Functional or Sequential model or one of `tf_flowops.models`, nested to any
            depth. Any other layer or model with a convolution inside is refused by name.
        sparsity: The fraction of each kernel that is dropped. A kernel that already has more
            zeros loses them all.
        algorithm: As `SparseConv2D` takes it.
        skip: The names of layers and nested models to leave as they are.
    """
    if not _is_graph(model) and not isinstance(model, FlowModel):
        raise TypeError(
            "sparsify takes a Functional or Sequential model or one of tf_flowops.models, got "
            f"{_named(model)}: use SparseConv2D.from_conv2d on the layers of any other"
        )
    if not model.built:
        raise ValueError(f"build {_named(model)} before pruning it: it has no weights yet")
    skip = {skip} if isinstance(skip, str) else set(skip)
    if unknown := skip - {layer.name for layer in all_layers(model)}:
        raise ValueError(f"skip names layers that {_named(model)} lacks: {sorted(unknown)}")
    skipped = {
        id(part) for layer in all_layers(model) if layer.name in skip for part in all_layers(layer)
    }
    algorithm = choice("algorithm", algorithm, ALGORITHMS)
    return _Pruner(check_sparsity(sparsity), algorithm, skipped).copy(model)


class _Pruner:
    def __init__(self, sparsity: float, algorithm: str, skipped: set[int]) -> None:
        self.sparsity, self.algorithm, self.skipped = sparsity, algorithm, skipped
        self.copies: dict[int, Any] = {}  # so that a shared layer stays shared

    def copy(self, layer: Any) -> Any:
        if id(layer) not in self.copies:
            self.copies[id(layer)] = self._first_copy(layer)
        return self.copies[id(layer)]

    def _first_copy(self, layer: Any) -> Any:
        if isinstance(layer, keras.layers.Lambda):  # it has no weights, and its config is code
            return layer
        if not isinstance(layer, keras.layers.Layer):  # an operation, such as x + y
            return type(layer).from_config(layer.get_config())
        if isinstance(layer, FlowModel):
            return self._copy_flow_model(layer)
        if _is_graph(layer):
            return self._copy_graph(layer)
        if self._wants(layer) and type(layer) in _CONVOLUTIONS:
            return self._prune(layer, getattr(layer, "reference_ops", False))
        if any(map(self._wants, all_layers(layer))):
            raise TypeError(
                f"sparsify cannot reach the convolution in {_named(layer)}: pass "
                f"skip=[{layer.name!r}] to leave it dense"
            )
        copy = type(layer).from_config(layer.get_config())
        if layer.weights:
            if not copy.built:
                copy.build_from_config(layer.get_build_config())
            copy.set_weights(layer.get_weights())
        return copy

    def _copy_graph(self, model: keras.Model) -> keras.Model:
        # Keras would compile the copy, which fails on a loss that is not registered.
        compiled, model.compiled = model.compiled, False
        try:
            return keras.models.clone_model(model, clone_function=self.copy)
        finally:
            model.compiled = compiled

    def _copy_flow_model(self, model: FlowModel) -> FlowModel:
        copy = model.clone()
        copied = dict(places(copy))
        for path, place in places(model):
            if self._wants(place.layer):
                copied[path].put(self._prune(place.layer, model.reference_ops))
        return copy

    def _wants(self, layer: keras.layers.Layer) -> bool:
        return isinstance(layer, _CONVOLUTIONS) and id(layer) not in self.skipped

    def _prune(self, layer: keras.layers.Layer, reference_ops: bool) -> SparseConv2D:
        zeros = float(np.mean(np.asarray(layer.kernel) == 0))
        # A kernel of only zeros has yet to be trained, and needs weights for that.
        sparsity = max(self.sparsity, zeros) if zeros < 1 else self.sparsity
        return SparseConv2D.from_conv2d(
            layer, sparsity, algorithm=self.algorithm, reference_ops=reference_ops
        )


def _is_graph(model: object) -> bool:
    return isinstance(model, keras.Model) and isinstance(model, keras.Sequential | keras.Function)


def _named(layer: object) -> str:
    name = getattr(layer, "name", None)
    return type(layer).__name__ + (f" {name!r}" if name else "")
