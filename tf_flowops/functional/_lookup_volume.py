"""Reads small maps through the all-pairs volume, which all the lookups of one graph share."""

import tensorflow as tf

from tf_flowops import _native
from tf_flowops._core.arguments import Pair
from tf_flowops._native.tf_internals import is_saving
from tf_flowops.functional._placement import is_bound_for_gpu

# These should keep the volume's cost below that of about four lookups without it.
_FEWEST_CHANNELS, _FEWEST_PIXELS, _MOST_PIXELS_PER_CELL, _MOST_RADIUS = 128, 2048, 16, 16
_MOST_BAND_COLUMNS, _MOST_BYTES = 4096, 2**29
_FEWEST_CELLS_IN_BFLOAT16 = 256  # whose lookups are quicker
_BAND_ROWS, _BAND_KEY_ROWS = 4, 10  # as VolumeOrder has them, in the kernels

tf.no_gradient("FlowOpsVolumeKeys")  # the lookup's own gradient accounts for the volume


def read_through_volume(
    first: tf.Tensor, second: tf.Tensor, layout: tf.Tensor, coords: tf.Tensor, radius: Pair
) -> tf.Tensor | None:
    """The costs of a packed pyramid, or None where a volume would not pay."""
    graph = tf.compat.v1.get_default_graph()
    # A pyramid from outside this graph may be read in a loop, which must not build a volume.
    if not all(_is_packed_in(graph, tensor) for tensor in (first, second)):
        return None
    _, height, width, _, _, pool_y, _, *grid = layout.shape
    banded = radius[0] == 0 and pool_y == 1 and grid == [height, width]
    pays = _runs_on_tensor_cores(second) and _is_small(second, layout, radius, banded=banded)
    if not (pays or _native.is_forced("lookup/volume")):
        return None
    order = "bands" if banded else "fours"
    volumes = [
        read.inputs[4]
        for read in second.consumers()
        if read.type == "FlowOpsVolumeLookup"
        and read.inputs[0] is first
        and read.get_attr("order").decode() == order
    ]
    volume = volumes[0] if volumes else _volume(first, second, layout, order)
    return _native.raw_ops.flow_ops_volume_lookup(
        first, second, layout, coords, volume, radius=radius, order=order
    )


def _volume(first: tf.Tensor, second: tf.Tensor, layout: tf.Tensor, order: str) -> tf.Tensor:
    (height, width), banded = layout.shape[7:], order == "bands"
    keys = _native.raw_ops.flow_ops_volume_keys(tf.stop_gradient(second), layout, order=order)
    queries, channels = tf.stop_gradient(first.op.inputs[0]), keys.shape[-1]
    missing_rows, missing_channels = -height % _BAND_ROWS * banded, channels - queries.shape[3]
    if missing_rows or missing_channels:
        queries = tf.pad(queries, [(0, 0), (0, missing_rows), (0, 0), (0, missing_channels)])
    pixels = (_BAND_ROWS if banded else height) * width
    queries = tf.reshape(queries, [*keys.shape[:-2], pixels, channels])
    return tf.matmul(queries, keys, transpose_b=True)


def _is_packed_in(graph: tf.Graph, tensor: tf.Tensor) -> bool:
    return (
        tf.is_symbolic_tensor(tensor)
        and tensor.graph is graph
        and tensor.op.type == "FlowOpsPyramid"
        and tensor.op.inputs[0].shape.is_fully_defined()
        and tensor.dtype != tf.float16  # in which the products might overflow
    )


def _runs_on_tensor_cores(tensor: tf.Tensor) -> bool:
    return bool(
        is_bound_for_gpu(tensor)
        and min(_native.cuda_architectures) >= 80
        and tf.config.experimental.tensor_float_32_execution_enabled()
        and not is_saving()  # a SavedModel may be served on a CPU
    )


def _is_small(second: tf.Tensor, layout: tf.Tensor, radius: Pair, *, banded: bool) -> bool:
    batch, _, columns, _ = second.shape
    _, _, _, channels, levels, _, _, height, width = layout.shape
    pixels, cells = batch * height * width, levels * (2 * radius[0] + 2) * (2 * radius[1] + 2)
    if banded:
        columns = _BAND_KEY_ROWS * columns // max(height, 1)
    return bool(
        channels >= _FEWEST_CHANNELS
        and (second.dtype == tf.float32 or banded or cells >= _FEWEST_CELLS_IN_BFLOAT16)
        and pixels >= _FEWEST_PIXELS
        and max(radius) <= _MOST_RADIUS
        and columns <= (_MOST_BAND_COLUMNS if banded else _MOST_PIXELS_PER_CELL * cells)
        and second.dtype.size * pixels * columns <= _MOST_BYTES
    )
