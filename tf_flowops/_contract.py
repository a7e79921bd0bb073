"""What a flow model offers, and one way to call every kind of model.

`models.FlowModel` says how a model declares each thing. A plain Keras model, or a function of
`[first, second]`, offers what it has of the same. Nothing else looks at a model's signatures.
"""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tf_flowops._core.fields import Extent, sides_of, size_of
from tf_flowops.geometry import resize_flow, resize_image

Model = Any  # a Keras model, or any function of `[first, second]`


class Offers(NamedTuple):
    predictions: bool  # a method that lists the flow of every level or iteration
    mixtures: bool  # which takes `uncertainty`, and then lists `losses.Prediction`
    uncertainty: bool  # the error to expect of the final flow
    two_steps: bool  # `encode` and `match`, which together give what the call does
    half: bool  # `clone(dtype="mixed_float16")` is as accurate


class Result(NamedTuple):
    flow: tf.Tensor  # [N, H, W, 2]
    uncertainty: tf.Tensor | None = None  # [N, H, W]


def offers(model: Model) -> Offers:
    predictions = inspect.isroutine(getattr(model, "predictions", None))  # and not a layer's name
    mixtures = predictions and "uncertainty" in _parameters(model.predictions)
    return Offers(
        predictions,
        mixtures,
        mixtures or "uncertainty" in _parameters(_call_of(model)),
        isinstance(model, keras.Model) and _has_two_steps(model),
        getattr(model, "safe_in_half", False) is True and model.compute_dtype == "float32",
    )


class Adapter:
    """Any model, called with the same `options` each time.

    Where it has no `encode` and `match` that take those options, the frames stand for their own
    features.
    """

    def __init__(self, model: Model, **options: Any) -> None:
        self.model, self.offers = model, offers(model)
        self._wants_uncertainty = bool(options.pop("uncertainty", False))
        self._plain = options
        self._options = options | ({"uncertainty": True} if self._wants_uncertainty else {})
        self._two_steps = self.offers.two_steps and _takes(model.match, *self._options)
        if self._wants_uncertainty and isinstance(model, keras.Layer):
            require_uncertainty(model)

    def __call__(self, frames: Sequence[tf.Tensor], **more: Any) -> Result:
        """The final flow for `[first, second]`, and its uncertainty if the options ask."""
        frames, size = list(frames), size_of(frames[0])
        if self.offers.mixtures and not _takes(_call_of(self.model), *self._options):
            flow = final(self.model(frames, **self._plain, **more)).flow
            return final(self.predictions(frames, **more), size)._replace(flow=flow)
        return self._result(self.model(frames, **self._options, **more), size)

    def predictions(self, frames: Sequence[tf.Tensor], **more: Any) -> list[Any]:
        """Every flow, ending with the final one. With `uncertainty`, each is a `Prediction`."""
        if self._wants_uncertainty and not self.offers.mixtures:
            raise ValueError(
                f"{type(self.model).__name__} has no uncertainty to train: it needs a method "
                "`predictions` that takes the argument `uncertainty`"
            )
        method = self.model.predictions if self.offers.predictions else self.model
        inputs = list(frames) if isinstance(frames, tuple) else frames
        outputs = method(inputs, **self._options, **more)
        return list(outputs) if isinstance(outputs, list | tuple) else [outputs]

    def encode(self, frames: tf.Tensor) -> list[tf.Tensor]:
        """Features whose first axis is the batch."""
        return list(self.model.encode(frames)) if self._two_steps else [frames]

    def match(
        self, first: Sequence[tf.Tensor], second: Sequence[tf.Tensor], size: tuple[Extent, Extent]
    ) -> Result:
        """What the call gives, from the features of frames of `size`."""
        if not self._two_steps:
            return self([*first, *second])
        return self._result(self.model.match(first, second, size, **self._options), size)

    def _result(self, outputs: Any, size: tuple[Extent, Extent]) -> Result:
        if self._wants_uncertainty and not hasattr(outputs[-1], "mixture"):
            outputs = Result(*outputs)
        # A coarse last flow is allowed only where `predictions` says what it is measured in.
        return final(outputs, size if self.offers.predictions else None)


def final(outputs: Any, size: tuple[Extent, ...] | None = None) -> Result:
    """The last of a list of flows or of `Prediction`, or the only one, as float32 of `size`.

    In a dict, they are under "flow".
    """
    outputs = _last(outputs)
    flow, uncertainty = getattr(outputs, "flow", outputs), getattr(outputs, "uncertainty", None)
    flow = tf.cast(_last(flow), tf.float32)
    if size and is_flow(flow):
        size = size[2 - len(flow.shape) :]  # a stack of frames may have an image's flow
    if size and not _has_size(flow, size):
        flow = resize_flow(flow, size)
    if uncertainty is not None:
        uncertainty = tf.cast(uncertainty, tf.float32)
        if size and not _has_size(uncertainty, size):
            uncertainty = resize_image(uncertainty[..., None], size)[..., 0]
    return Result(flow, uncertainty)


def has_flow(outputs: Any) -> bool:
    """Whether `final` finds one."""
    last = _last(outputs)
    return is_flow(_last(getattr(last, "flow", last)))


def is_flow(value: Any) -> bool:
    """Whether it has the shape of a batch of flows, of images or of volumes."""
    shape = tuple(getattr(value, "shape", None) or ())
    return (len(shape), *shape[-1:]) in ((4, 2), (4, None), (5, 3))


def sides(inputs: Any) -> tuple[Extent, ...]:
    """The (height, width) of the first batch among `inputs`, or (depth, height, width)."""
    while not hasattr(inputs, "shape"):
        inputs = next(iter(inputs.values())) if isinstance(inputs, Mapping) else inputs[0]
    inputs = tf.convert_to_tensor(inputs)
    return sides_of(inputs, 3 if inputs.shape.rank == 5 else 2)


def require_uncertainty(model: Model) -> None:
    if not offers(model).uncertainty:
        raise ValueError(f"a {type(model).__name__} gives no uncertainty")


def _last(outputs: Any) -> Any:
    if isinstance(outputs, Mapping):
        return _last(outputs["flow"]) if "flow" in outputs else outputs
    if isinstance(outputs, list | tuple):
        return outputs if hasattr(outputs, "flow") else _last(outputs[-1])
    shape = tuple(getattr(outputs, "shape", None) or ())
    return outputs[-1] if len(shape) == 5 and shape[-1] == 2 else outputs  # stacked flows


def _has_size(field: tf.Tensor, size: tuple[Extent, ...]) -> bool:
    return all(isinstance(n, int) for n in size) and field.shape[1 : 1 + len(size)] == size


def _has_two_steps(model: keras.Model) -> bool:
    """They stand for the call only in the class that writes it, and not once it is overridden."""
    calls = {"call", "predictions"}
    members = (vars(owner) for owner in (model, *type(model).__mro__))
    own = next(names for names in members if names.keys() & {"match", *calls})
    if not (own.keys() & calls and inspect.isfunction(own.get("match"))):
        return False
    has_encode = inspect.isroutine(getattr(model, "encode", None))
    return has_encode and list(_parameters(model.match))[:3] == ["first", "second", "size"]


def _call_of(model: Model) -> Any:
    return model.call if isinstance(model, keras.Layer) else model


def _parameters(function: Any) -> Any:
    return inspect.signature(function).parameters


def _takes(function: Any, *names: str) -> bool:
    parameters = _parameters(function)
    takes_any = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
    return takes_any or all(name in parameters for name in names)
