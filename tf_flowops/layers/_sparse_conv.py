"""A convolution layer that stores and trains only the weights that survive pruning."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_flowops import _native
from tf_flowops._core.arguments import Spatial, TensorLike, choice, floats
from tf_flowops._core.registry import register
from tf_flowops._core.sparse_kernel import dense_kernel, stored_part
from tf_flowops.functional import SparseKernel, sparse_conv2d
from tf_flowops.layers._convolution import CONV_ARGUMENTS, ConvLayer

ALGORITHMS = ("auto", "sparse", "dense")

# "auto" is sparse up to these densities, which lie a little below the measured break-even.
CPU_DENSITY = 0.3
GPU_DENSITY = 0.12  # in strict float32; on tensor cores, dense always wins
# Hopper runs layers at least this wide on tensor cores, faster than strict float32 at any density.
HOPPER_WIDTH = 128


def check_sparsity(sparsity: object) -> float:
    if not isinstance(sparsity, numbers.Real) or not 0 <= float(sparsity) < 1:
        raise ValueError(f"sparsity must be at least 0 and below 1, got {sparsity!r}")
    return float(sparsity)


def _compute_capability(index: int) -> tuple[int, ...]:
    """That of the GPU behind /GPU:index. One GPU may be split into several such devices."""
    gpus = [
        gpu
        for gpu in tf.config.get_visible_devices("GPU")
        for _ in tf.config.get_logical_device_configuration(gpu) or [gpu]
    ]
    return tuple(tf.config.experimental.get_device_details(gpus[index])["compute_capability"])


@register
class SparseConv2D(ConvLayer):
    """`keras.layers.Conv2D`, with its arguments, that keeps only its largest weights.

    Which weights it keeps is settled when it is built or by `set_kernel`, and not by training.
    The kernel's regularizer and constraint see its dense form.

    Args:
        sparsity: The fraction of the kernel that is dropped.
        algorithm: `"sparse"` calls `tf_flowops.sparse_conv2d`. `"dense"` fills in the zeros and
            calls TensorFlow's convolution. `"auto"` picks by density and the weights' device.
        reference_ops: Whether to use plain TensorFlow, so that an export runs without this package.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Spatial,
        strides: Spatial = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: Spatial = 1,
        groups: int = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        *,
        sparsity: float = 0.9,
        algorithm: str = "auto",
        reference_ops: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            filters,
            kernel_size,
            strides,
            padding,
            data_format,
            dilation_rate,
            groups,
            activation,
            use_bias,
            kernel_initializer,
            bias_initializer,
            kernel_regularizer,
            bias_regularizer,
            activity_regularizer,
            kernel_constraint,
            bias_constraint,
            **kwargs,
        )
        self.sparsity = check_sparsity(sparsity)
        self.algorithm = choice("algorithm", algorithm, ALGORITHMS)
        self.reference_ops = reference_ops
        self.input_spec = keras.InputSpec(ndim=4)
        if max(self.strides) > 1 and max(self.dilation_rate) > 1:
            raise ValueError(
                f"strides or dilation_rate must be 1, got {strides} and {dilation_rate}"
            )

    @classmethod
    def from_conv2d(
        cls, layer: keras.layers.Conv2D, sparsity: float, **changes: Any
    ) -> "SparseConv2D":
        """A pruned copy of a built `Conv2D` or `SparseConv2D`, with `changes` to its arguments."""
        if not layer.built:
            raise ValueError(f"build layer {layer.name!r} before pruning it")
        options = {name: getattr(layer, name) for name in CONV_ARGUMENTS}
        options.update(name=layer.name, dtype=layer.dtype_policy, trainable=layer.trainable)
        copy, kernel = cls(**{**options, **changes}, sparsity=sparsity), layer.kernel
        shape = [None, None, None]
        shape.insert(copy._channel_axis(), kernel.shape[2] * layer.groups)
        copy.build(tuple(shape))
        copy.set_kernel(kernel)
        if copy.bias is not None:
            copy.bias.assign(layer.bias)
        return copy

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("sparsity", "algorithm", "reference_ops")}
        return {**super().get_config(), **own}

    def build(self, input_shape: Any) -> None:
        self.kernel_shape = self._kernel_shape(input_shape)
        axis = self._channel_axis()
        self.input_spec = keras.InputSpec(ndim=4, axes={axis: input_shape[axis]})
        stored = max(1, round(math.prod(self.kernel_shape) * (1 - self.sparsity)))
        with tf.init_scope():
            first = _largest(self.kernel_initializer(self.kernel_shape, "float32"), stored)
            values, row_starts, columns = first.values, first.row_starts, first.columns

        def add(name: str, value: tf.Tensor, dtype: str, **options: Any) -> keras.Variable:
            return self.add_weight(
                name=name,
                shape=value.shape,
                initializer=lambda shape, dtype: tf.cast(value, dtype),
                dtype=dtype,
                autocast=False,
                **options,
            )

        self.values = add("values", values, self.variable_dtype)
        self._add_bias()
        # An int32 variable cannot live on a GPU.
        self.row_starts = add("row_starts", row_starts, "uint32", trainable=False)
        self.columns = add("columns", columns, "uint32", trainable=False)
        if self.kernel_regularizer:
            self.values.regularizer = _OnValues(self._regularize)
        if self.kernel_constraint:
            self.values.constraint = _OnValues(self._constrain)

    @property
    def sparse_kernel(self) -> SparseKernel:
        return SparseKernel(self.values, self.row_starts, self.columns, self.kernel_shape)

    @property
    def kernel(self) -> tf.Tensor:
        """The dense form, as `Conv2D` holds it."""
        if self.reference_ops:
            return dense_kernel(self.sparse_kernel, tf.float32)
        return self.sparse_kernel.to_dense()

    def set_kernel(self, kernel: TensorLike) -> None:
        """Takes the weights of a dense kernel that are largest in magnitude, and their places."""
        if not self.built:
            raise ValueError(f"build layer {self.name!r} before setting its kernel")
        kernel = floats("kernel", kernel)
        if kernel.shape != self.kernel_shape:
            raise ValueError(f"kernel must have shape {self.kernel_shape}, got {kernel.shape}")
        sparse = _largest(kernel, self.values.shape[0])
        for name in ("values", "row_starts", "columns"):
            variable = getattr(self, name)
            variable.assign(tf.cast(getattr(sparse, name), variable.dtype))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        image = floats("inputs", self.cast_features(inputs))
        convolve = self._convolve_sparse if self._is_sparse() else self._convolve_dense
        return self.in_data_format(convolve(self.channels_last(image)))

    def compute_output_shape(self, input_shape: Any) -> Any:
        window = self.kernel_size, self.strides, self.padding, self.data_format, self.dilation_rate
        dense = keras.layers.Conv2D(self.filters, *window, name=self.name)
        return dense.compute_output_shape(input_shape)

    def _is_sparse(self) -> bool:
        if self.reference_ops:
            return False
        if self.algorithm != "auto":
            return self.algorithm == "sparse"
        density = self.values.shape[0] / math.prod(self.kernel_shape)
        device = tf.DeviceSpec.from_string(self.values.value.device)
        if device.device_type != "GPU":
            return density <= CPU_DENSITY
        if not _native.cuda_architectures or self.compute_dtype in ("float16", "bfloat16"):
            return False
        capability = _compute_capability(device.device_index or 0)
        if capability >= (8, 0) and tf.config.experimental.tensor_float_32_execution_enabled():
            return False
        has_products = capability == (9, 0) and 90 in _native.cuda_architectures
        wide = self.groups == 1 and min(self.kernel_shape[2:]) >= HOPPER_WIDTH
        return density <= GPU_DENSITY or (wide and has_products)

    def _convolve_sparse(self, image: tf.Tensor) -> tf.Tensor:
        relu = self.activation is keras.activations.relu
        output = sparse_conv2d(
            image,
            self.sparse_kernel,
            self.bias,
            strides=self.strides,
            padding=self.padding,
            dilations=self.dilation_rate,
            groups=self.groups,
            relu=relu,
        )
        output = tf.cast(output, image.dtype)
        return output if relu else self.activation(output)

    def _convolve_dense(self, image: tf.Tensor) -> tf.Tensor:
        kernel = tf.cast(self.kernel, image.dtype)
        output = keras.ops.conv(
            image, kernel, self.strides, self.padding, "channels_last", self.dilation_rate
        )
        if self.use_bias:
            output = tf.nn.bias_add(output, tf.cast(self.bias, image.dtype))
        return self.activation(output)

    def _regularize(self, values: tf.Tensor) -> tf.Tensor:
        return self.kernel_regularizer(self.sparse_kernel.with_values(values).to_dense())

    def _constrain(self, values: tf.Tensor) -> tf.Tensor:
        kernel = self.sparse_kernel.with_values(values)
        return tf.cast(stored_part(kernel, self.kernel_constraint(kernel.to_dense())), values.dtype)


class _OnValues(keras.regularizers.Regularizer, keras.constraints.Constraint):
    """A function, in the classes that a Keras variable insists on."""

    def __init__(self, function: Callable[[tf.Tensor], tf.Tensor]) -> None:
        self.function = function

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        return self.function(values)


def _largest(kernel: tf.Tensor, count: int) -> SparseKernel:
    magnitudes = np.nan_to_num(np.abs(tf.cast(kernel, tf.float32)), nan=np.inf).ravel()
    smallest = np.partition(magnitudes, -count)[-count]
    kept = magnitudes > smallest
    # Ties fall at random, or a constant kernel would keep only its first taps.
    ties = np.flatnonzero(magnitudes == smallest)
    kept[np.random.default_rng(0).choice(ties, count - kept.sum(), replace=False)] = True
    return SparseKernel.from_mask(kernel, kept.reshape(kernel.shape))
