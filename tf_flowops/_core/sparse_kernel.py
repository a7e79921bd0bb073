"""A pruned convolution kernel that holds only its non-zeros."""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, floats, integer, sizes
from tf_flowops._core.gradients import Gradients, attributes
from tf_flowops._native import raw_ops
from tf_flowops._native.tf_internals import enclosing_xla_context

KERNEL_ATTRIBUTES = ("kernel_size", "kernel_channels", "filters")
MAX_KERNEL_SIZE = 256


class SparseKernel:
    """A Keras kernel in compressed sparse rows (CSR), with one row for each filter.

    Args:
        values: [stored], the weights, row by row. A variable stays one.
        row_starts: [filters + 1], rising from 0 to `stored`: where each row starts in `values`.
        columns: [stored], ascending within a row: `(channel * height + y) * width + x`.
        shape: The dense kernel's, (height, width, channels of one group, filters).
    """

    def __init__(
        self, values: TensorLike, row_starts: TensorLike, columns: TensorLike, shape: Sequence[int]
    ) -> None:
        self.shape = _kernel_shape(shape)
        tensor = floats("values", values)
        self.values = values if isinstance(values, tf.Variable | keras.Variable) else tensor
        self._row_starts = _unsigned("row_starts", row_starts)
        self._columns = _unsigned("columns", columns)

    @classmethod
    def from_dense(cls, kernel: TensorLike, *, trainable: bool = False) -> "SparseKernel":
        """Drops the exact zeros of [height, width, channels, filters]. Call it outside XLA.

        Args:
            kernel: As a `Conv2D` layer holds it.
            trainable: Whether `values` is a `tf.Variable`, and not a tensor.
        """
        kernel = floats("kernel", kernel)
        sparse = cls.from_mask(kernel, tf.not_equal(kernel, 0))
        if trainable:
            sparse.values = tf.Variable(sparse.values)
        return sparse

    @classmethod
    def from_mask(cls, kernel: TensorLike, mask: TensorLike) -> "SparseKernel":
        """Stores the weights, zeros included, where a boolean mask of the same shape is true."""
        if not tf.executing_eagerly() and enclosing_xla_context():
            raise ValueError(
                "make a SparseKernel outside the function that XLA compiles, which must know how "
                "many weights it stores; inside, use with_values"
            )
        kernel, mask = floats("kernel", kernel), tf.cast(mask, tf.float32)
        shape = _kernel_shape(kernel.shape)
        if not mask.shape.is_compatible_with(shape):
            raise ValueError(f"mask must have the kernel's shape {shape}, got {mask.shape}")
        rows, kept = (
            tf.reshape(tf.transpose(tensor, [3, 2, 0, 1]), [shape[3], -1])
            for tensor in (kernel, mask)
        )
        places = tf.where(kept)
        row_starts = tf.pad(tf.cumsum(tf.math.count_nonzero(kept, axis=1)), [[1, 0]])
        return cls(tf.gather_nd(rows, places), row_starts, places[:, 1], shape)

    @property
    def row_starts(self) -> tf.Tensor:
        return tf.bitcast(self._row_starts, tf.int32)

    @property
    def columns(self) -> tf.Tensor:
        return tf.bitcast(self._columns, tf.int32)

    def with_values(self, values: TensorLike) -> "SparseKernel":
        """Other weights in the same places."""
        return SparseKernel(values, self._row_starts, self._columns, self.shape)

    def to_dense(self) -> tf.Tensor:
        """[height, width, channels, filters] in float32 or float64, with a gradient to `values`."""
        values = floats("values", self.values)
        if values.dtype == tf.float64:
            return dense_kernel(self, tf.float64)
        values = tf.cast(values, tf.float32)
        return raw_ops.flow_ops_sparse_kernel_to_dense(values, **structure(self))

    def __repr__(self) -> str:
        return f"SparseKernel(shape={self.shape}, stored={self.values.shape[0]})"


def structure(kernel: SparseKernel) -> dict[str, Any]:
    """Where a kernel's weights are, as every sparse op takes it."""
    height, width, channels, filters = kernel.shape
    shape = dict(zip(KERNEL_ATTRIBUTES, ((height, width), channels, filters), strict=True))
    return {"row_starts": kernel.row_starts, "columns": kernel.columns, **shape}


def dense_kernel(kernel: SparseKernel, dtype: tf.DType) -> tf.Tensor:
    """`to_dense` in plain TensorFlow."""
    height, width, channels, filters = kernel.shape
    values = tf.cast(floats("values", kernel.values), dtype)
    rows = tf.searchsorted(kernel.row_starts[1:], tf.range(sizes(values, 1)[0]), side="right")
    places = tf.stack([kernel.columns, rows], 1)
    matrix = tf.scatter_nd(places, values, [channels * height * width, filters])
    return tf.transpose(tf.reshape(matrix, [channels, height, width, filters]), [1, 2, 0, 3])


def stored_part(kernel: SparseKernel, dense: tf.Tensor) -> tf.Tensor:
    """The weights of a dense kernel in the places that `kernel` stores."""
    return raw_ops.flow_ops_sparse_kernel_values(tf.cast(dense, tf.float32), **structure(kernel))


def _kernel_shape(shape: Sequence[int]) -> tuple[int, int, int, int]:
    if len(shape) != 4 or any(size is None for size in shape):
        raise ValueError(
            f"kernel must have a known shape [height, width, channels, filters], got {list(shape)}"
        )
    return (
        integer("the kernel's height", shape[0], 1, MAX_KERNEL_SIZE),
        integer("the kernel's width", shape[1], 1, MAX_KERNEL_SIZE),
        integer("the kernel's channels", shape[2]),
        integer("the kernel's filters", shape[3]),
    )


def _unsigned(name: str, value: TensorLike) -> tf.Tensor:
    """int32 bits as uint32. TensorFlow would copy int32 from the host to a GPU on every call."""
    tensor = tf.convert_to_tensor(value, dtype_hint=tf.int64)
    if not tensor.dtype.is_integer:
        raise TypeError(f"{name} must hold integers, got {tensor.dtype.name}")
    if tensor.dtype == tf.uint32:
        return tensor
    if tensor.dtype != tf.int32:  # clipped, so that a huge index stays out of range
        wide = tf.cast(tensor, tf.int64)
        tensor = tf.cast(tf.minimum(tf.maximum(wide, tf.int32.min), tf.int32.max), tf.int32)
    return tf.bitcast(tensor, tf.uint32)


@tf.RegisterGradient("FlowOpsSparseKernelToDense")
def _to_dense_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    shape = attributes(op, KERNEL_ATTRIBUTES)
    return [raw_ops.flow_ops_sparse_kernel_values(gradient, *op.inputs[1:], **shape), None, None]


@tf.RegisterGradient("FlowOpsSparseKernelValues")
def _values_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    shape = attributes(op, KERNEL_ATTRIBUTES)
    return [raw_ops.flow_ops_sparse_kernel_to_dense(gradient, *op.inputs[1:], **shape), None, None]
