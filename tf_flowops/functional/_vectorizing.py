"""Makes `tf.vectorized_map` and `tape.jacobian` call each op once, in place of a loop.

The mapped axis is folded into the batch. A convolution's weights have no batch axis, so where they
or their gradient vary it is folded into the groups instead, as is a sparse kernel's.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tf_flowops._core.arguments import sizes
from tf_flowops._native.tf_internals import pfor

_BATCHED = (
    "ConvexUpsample",
    "ConvexUpsampleGrad",
    "Correlation",
    "CorrelationGrad",
    "CorrelationLookup",
    "CorrelationLookupGrad",
    "Downsample",
    "DownsampleGrad",
    "ForwardWarp",
    "ForwardWarpGrad",
    "MergedLookupGrad",
    "Pyramid",
    "PyramidGrad",
    "Softsplat",
    "SoftsplatGrad",
    "VolumeFactor",
    "VolumeKeys",
    "VolumeLookup",
    "Warp",
    "WarpGrad",
    "WarpGradGrad",
    "WarpLabels",
)
_CONVOLUTIONS = ("DeformConv2D", "DeformConv2DGrad", "SparseConv2D", "SparseConv2DGrad")
_WEIGHTS = ("kernel", "bias", "values", "row_starts", "columns")


class _Mapped:
    """One op in a mapped function."""

    def __init__(self, call: Any) -> None:
        self._call, self._op = call, call.op
        self.length = call.pfor.loop_len_vector[0]
        known = tf.get_static_value(call.pfor.loop_len_vector)
        self.known_length = None if known is None else int(known[0])
        self.names = [
            argument.name
            for argument in self._op.op_def.input_arg
            for _ in range(call.get_attr(argument.number_attr) if argument.number_attr else 1)
        ]

    def varies(self, name: str) -> bool:
        """Whether this input differs from call to call, or its gradient is wanted."""
        wants = f"want_{name}" in self._op.node_def.attr and self._call.get_attr(f"want_{name}")
        return name in self.names and (wants or self._call.input(self.names.index(name)).is_stacked)

    def stacked(self, name: str) -> tf.Tensor:
        return self._stacked(self.names.index(name))

    def _stacked(self, index: int) -> tf.Tensor:
        tensor, is_stacked, _ = self._call.input(index)
        shape = tf.concat([[self.length], tf.shape(tensor)], 0)
        return tensor if is_stacked else tf.broadcast_to(tensor, shape)

    def run(
        self,
        fold: Callable[[tf.Tensor], tf.Tensor],
        unfold: Callable[[tf.Tensor, Any], tf.Tensor],
        given: dict[str, tf.Tensor],
        shared: tuple[str, ...] = (),
        multiplied: tuple[str, ...] = (),
    ) -> list[Any]:
        """Folds every input that is neither `given` nor `shared`, and multiplies attributes."""
        inputs = []
        for index, (name, original) in enumerate(zip(self.names, self._op.inputs, strict=True)):
            tensor, is_stacked, _ = self._call.input(index)
            if _holds_nothing(name, original):
                inputs.append(tf.reshape(tensor, tf.shape(tensor)[1:]) if is_stacked else tensor)
            elif name in given or name in shared:
                inputs.append(given.get(name, tensor))
            else:
                inputs.append(fold(self._stacked(index)))
        attributes = dict(self._op.node_def.attr)
        for name in set(multiplied) & set(attributes):
            attributes[name] = tf.compat.v1.AttrValue(i=attributes[name].i * self.known_length)
        types = [output.dtype for output in self._op.outputs]
        results = pfor._create_op(self._op.type, inputs, types, attributes).outputs
        return [
            pfor.wrap(result, False)
            if _holds_nothing(argument.name, original)
            else pfor.wrap(unfold(result, self.length), True)
            for argument, original, result in zip(
                self._op.op_def.output_arg, self._op.outputs, results, strict=True
            )
        ]


def _holds_nothing(name: str, tensor: tf.Tensor) -> bool:
    """A pyramid's layout, an absent input or an unwanted gradient."""
    return name == "layout" or (tensor.shape.rank == 1 and tensor.shape[0] == 0)


def _into_batch(stacked: tf.Tensor) -> tf.Tensor:
    shape = tf.shape(stacked)
    return tf.reshape(stacked, tf.concat([[shape[0] * shape[1]], shape[2:]], 0))


def _out_of_batch(tensor: tf.Tensor, length: Any) -> tf.Tensor:
    shape = tf.shape(tensor)
    batch = shape[0] // tf.maximum(length, 1)
    return tf.reshape(tensor, tf.concat([[length, batch], shape[1:]], 0))


def _into_channels(stacked: tf.Tensor) -> tf.Tensor:
    rank = 2 if stacked.shape.rank == 2 else 5
    length, *others, channels = sizes(stacked, rank)
    moved = tf.transpose(stacked, [*range(1, rank - 1), 0, rank - 1])
    return tf.reshape(moved, [*others, length * channels])


def _out_of_channels(tensor: tf.Tensor, length: Any) -> tf.Tensor:
    *others, channels = sizes(tensor, tensor.shape.rank)
    split = tf.reshape(tensor, [*others, length, channels // length])
    return tf.transpose(split, [len(others), *range(len(others)), len(others) + 1])


def _batched(call: Any) -> list[Any]:
    return _Mapped(call).run(_into_batch, _out_of_batch, {})


def _pooling(call: Any) -> list[Any]:
    mapped = _Mapped(call)
    if not mapped.varies("features"):
        return mapped.run(_into_batch, _out_of_batch, {}, shared=("features",))
    rois = mapped.stacked("rois")
    count = tf.cast(tf.shape(mapped.stacked("features"))[1], tf.float32)
    index, turns = tf.floor(rois[..., :1]), tf.cast(tf.range(mapped.length), tf.float32)
    # An index past its own batch must stay past the folded one, and a padding row negative.
    turn = tf.where(index < count, turns[:, None, None], tf.cast(mapped.length, tf.float32))
    index = tf.where(index >= 0, index + turn * count, index)
    moved = _into_batch(tf.concat([index, rois[..., 1:]], -1))
    return mapped.run(_into_batch, _out_of_batch, {"rois": moved})


def _convolution(call: Any) -> list[Any]:
    mapped = _Mapped(call)
    if any(map(mapped.varies, _WEIGHTS)):
        return _grouped(call)
    return mapped.run(_into_batch, _out_of_batch, {}, shared=_WEIGHTS)


def _grouped(call: Any) -> list[Any]:
    mapped, given = _Mapped(call), {}
    if not mapped.known_length:
        raise pfor.ConversionNotImplementedError("its weights vary along an axis of unknown length")
    if "row_starts" in mapped.names:
        starts, stored = mapped.stacked("row_starts"), tf.shape(mapped.stacked("columns"))[1]
        ends = starts[:, 1:] + stored * tf.range(mapped.length)[:, None]
        given["row_starts"] = tf.concat([starts[0, :1], tf.reshape(ends, [-1])], 0)
    return mapped.run(_into_channels, _out_of_channels, given, multiplied=("groups", "filters"))


for _names, _converter in (
    (_BATCHED, _batched),
    (("PrroiPool", "PrroiPoolGrad"), _pooling),
    (_CONVOLUTIONS, _convolution),
    (("SparseKernelToDense", "SparseKernelValues"), _grouped),
):
    for _name in _names if pfor else ():
        pfor.RegisterPFor(f"FlowOps{_name}")(_converter)
