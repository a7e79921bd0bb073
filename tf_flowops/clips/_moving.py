"""Moves a frame of any type of number, on the device."""

import numpy as np
import tensorflow as tf

from tf_flowops import geometry
from tf_flowops._core.fields import as_type, as_xy, pixel_grid, size_of
from tf_flowops._engine import Job, program, to_arrays
from tf_flowops.clips._opacity import unweighted, weighted
from tf_flowops.functional import sample


def moved(job: Job, frame: np.ndarray, way: np.ndarray, has_opacity: bool) -> np.ndarray:
    """Reads `frame` [H, W, C] bicubically, where a matrix or a flow says. Outside it is 0."""
    if way.ndim == 2 and np.allclose(way, np.eye(3), 0, 1e-9):
        return frame
    dtype = frame.dtype
    given = frame if dtype in (np.uint8, np.uint16) else frame.astype(np.result_type(dtype, "f"))
    with tf.device(job.device.name):
        tensors = tf.constant(given[None]), tf.constant(way[None])
        ((result,),) = to_arrays(_moved(job, *tensors, has_opacity=has_opacity))
    if result.dtype != dtype and dtype.kind != "f":
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        result = np.rint(result).clip(*limits)
    return result.astype(dtype, copy=False)


@program
def _moved(frame: tf.Tensor, way: tf.Tensor, *, has_opacity: bool) -> tf.Tensor:
    size, dtype = size_of(frame), frame.dtype
    places = pixel_grid(*size) + (
        geometry.transform_flow(way, size) if way.shape.rank == 3 else way
    )
    places = tf.where((places >= -0.5) & (places <= as_xy(size) - 0.5), places, np.nan)
    frame = frame if dtype.is_floating else tf.cast(frame, tf.float32) / dtype.max
    frame = weighted(frame) if has_opacity else frame
    frame = sample(frame, places, border="clamp", interpolation="bicubic")
    return as_type(unweighted(frame) if has_opacity else frame, dtype)
