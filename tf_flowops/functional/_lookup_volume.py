"""Reads small maps through the all-pairs volume, which all the lookups of one graph share."""

import tensorflow as tf
from tensorflow.python.saved_model import save_context

from tf_flowops import _native
from tf_flowops._core.arguments import Pair
from tf_flowops.functional._placement import is_bound_for_gpu

# These should keep the volume's cost below that of about four lookups without it.
_FEWEST_CHANNELS, _FEWEST_PIXELS, _MOST_PIXELS_PER_CELL, _MOST_RADIUS = 128, 2048, 16, 16
_MOST_BYTES = 2**29


def shared_volume(
    first: tf.Tensor, second: tf.Tensor, layout: tf.Tensor, radius: Pair
) -> tf.Tensor | None:
    """The volume of a packed pyramid, or None where it would not pay."""
    graph = tf.compat.v1.get_default_graph()
    # A pyramid from outside this graph may be read in a loop, which must not build a volume.
    if not all(_is_packed_in(graph, tensor) for tensor in (first, second)):
        return None
    pays = _runs_in_tf32(second) and _is_small(second, layout, radius)
    if not (pays or _native.is_forced("lookup/volume")):
        return None
    for read in second.consumers():
        if read.type == "FlowOpsVolumeLookup" and read.inputs[0] is first:
            return read.inputs[4]
    left = _native.raw_ops.flow_ops_volume_factor(tf.stop_gradient(first), left=True)
    right = _native.raw_ops.flow_ops_volume_factor(tf.stop_gradient(second), left=False)
    return tf.matmul(left, right, transpose_b=True)


def _is_packed_in(graph: tf.Graph, tensor: tf.Tensor) -> bool:
    return (
        tf.is_symbolic_tensor(tensor)
        and tensor.graph is graph
        and tensor.op.type == "FlowOpsPyramid"
        and tensor.dtype == tf.float32
    )


def _runs_in_tf32(tensor: tf.Tensor) -> bool:
    return bool(
        is_bound_for_gpu(tensor)
        and tf.config.experimental.tensor_float_32_execution_enabled()
        and not save_context.in_save_context()  # a SavedModel may be served on a CPU
    )


def _is_small(second: tf.Tensor, layout: tf.Tensor, radius: Pair) -> bool:
    if not (second.shape.is_fully_defined() and layout.shape.is_fully_defined()):
        return False
    batch, _, level_pixels, _ = second.shape
    _, _, _, channels, levels, _, _, height, width = layout.shape
    pixels, cells = batch * height * width, levels * (2 * radius[0] + 2) * (2 * radius[1] + 2)
    return bool(
        channels >= _FEWEST_CHANNELS
        and pixels >= _FEWEST_PIXELS
        and max(radius) <= _MOST_RADIUS
        and level_pixels <= _MOST_PIXELS_PER_CELL * cells
        and 4 * pixels * level_pixels <= _MOST_BYTES
    )
