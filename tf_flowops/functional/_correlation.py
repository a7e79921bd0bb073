"""Cost volumes between two feature maps."""

from functools import partial

import tensorflow as tf

from tf_flowops._core.arguments import Spatial, TensorLike, feature_maps, sizes
from tf_flowops._core.correlation_window import Window, centred_window, sampler_window
from tf_flowops._core.gradients import Gradients, attributes, keep_wanted, wanted
from tf_flowops._native import raw_ops
from tf_flowops.functional._float64 import ops_for
from tf_flowops.functional._second_order import SecondOrder


def correlation(
    first: TensorLike,
    second: TensorLike,
    max_displacement: Spatial = 4,
    *,
    displacement_stride: Spatial = 1,
    kernel_size: Spatial = 1,
    stride: Spatial = 1,
    offset: Spatial = 0,
    groups: int = 1,
) -> tf.Tensor:
    """The cost volume of FlowNetC (Dosovitskiy et al. 2015) and PWC-Net.

    `out[y, x, (dy, dx)] = mean(first[y, x, :] * second[y + dy, x + dx, :])`, where pixels outside
    the maps are 0. A spatial argument is an int or a (vertical, horizontal) pair.

    Args:
        first: Features [N, H, W, C].
        second: Features of the same shape and type.
        max_displacement: The largest displacement. An axis has
            D = 2 * (max_displacement // displacement_stride) + 1 of them.
        displacement_stride: The distance between displacements.
        kernel_size: The odd size of a box around each pixel that the mean also covers.
        stride: The distance between the pixels of `first` that get an output.
        offset: Added to every displacement. `max_displacement=(0, 48), offset=(0, -48)` searches
            96 pixels to the left, as stereo does.
        groups: Gives one mean for each run of C / groups channels.

    Returns:
        [N, ceil(H / stride), ceil(W / stride), Dy * Dx * groups]. In the last axis dy is the
        slowest index and the group the fastest.
    """
    window = centred_window(
        max_displacement, displacement_stride, kernel_size, stride, offset, groups
    )
    return correlate(first, second, window)


def spatial_correlation(
    first: TensorLike,
    second: TensorLike,
    *,
    kernel_size: Spatial = 1,
    patch_size: Spatial = 1,
    stride: Spatial = 1,
    padding: Spatial = 0,
    dilation: Spatial = 1,
    dilation_patch: Spatial = 1,
) -> tf.Tensor:
    """Correlation with the parameters of a convolution, as in the spatial correlation sampler.

    An output is the sum, over the channels and the kernel, of `first` times `second` displaced.
    Pixels outside the maps are 0. Every option is an int or a (vertical, horizontal) pair.

    Args:
        first: Features [N, H, W, C].
        second: Features of the same shape and type.
        kernel_size: The box of pixels that an output sums.
        patch_size: The number P of displacements. The i-th is
            `(i - (P - 1) // 2) * dilation_patch`, so an even patch leans positive.
        stride: The distance between boxes.
        padding: Zeros on both sides.
        dilation: The distance between the pixels of a box.
        dilation_patch: The distance between displacements.

    Returns:
        [N, Ho, Wo, Ph, Pw], with the Ho and Wo of a convolution.
    """
    window = sampler_window(kernel_size, patch_size, stride, padding, dilation, dilation_patch)
    costs = correlate(first, second, window)
    return tf.reshape(costs, [*sizes(costs, 4)[:3], *window.patch_size])


def correlate(first: TensorLike, second: TensorLike, window: Window) -> tf.Tensor:
    first, second = feature_maps(first, second)
    return ops_for(first).flow_ops_correlation(first, second, **window._asdict())


@tf.RegisterGradient("FlowOpsCorrelation")
def _correlation_gradient(op: tf.Operation, gradient: tf.Tensor) -> Gradients:
    wants = wanted(op)
    gradients = raw_ops.flow_ops_correlation_grad(
        *op.inputs,
        gradient,
        want_first=wants[0],
        want_second=wants[1],
        **attributes(op, Window._fields),
    )
    return keep_wanted(gradients, wants)


@tf.RegisterGradient("FlowOpsCorrelationGrad")
def _correlation_second_gradient(op: tf.Operation, *incoming: tf.Tensor) -> Gradients:
    costs = partial(raw_ops.flow_ops_correlation, **attributes(op, Window._fields))
    return SecondOrder(op, incoming, first=0, second=1).by_kernels(costs)
