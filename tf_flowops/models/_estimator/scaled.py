"""Runs a model on resized frames, checks its results, and brings them back to the frames' size."""

import contextlib
from collections.abc import Iterator, Sequence

import tensorflow as tf

from tf_flowops import geometry
from tf_flowops._core.fields import as_xy, size_of
from tf_flowops.models._estimator import runner
from tf_flowops.models._estimator.device import graph, on_host
from tf_flowops.models._estimator.frames import check_size, with_channels
from tf_flowops.models._estimator.program import Carried, Flows, Model, Pairs, Task, check_shape


def flows_of(
    model: Model,
    wishes: runner.Wishes,
    task: Task,
    pairs: Pairs,
    carried: Carried | None = None,
    pairs_left: int | None = None,
    *,
    fetch: bool = False,
) -> tuple[Flows, Carried | None]:
    """As `runner.run`, for frames with any channels."""
    size = size_of(pairs.first)
    scaled = tuple(max(1, round(extent * wishes.scale)) for extent in size)
    check_size(scaled, f"a frame at scale {wishes.scale:g}")
    with memory_explained(scaled):
        first, second = (with_channels(frames, 3) for frames in pairs[:2])
        if scaled != size:
            first, second = (_resized(frames, tf.constant(scaled)) for frames in (first, second))
            fetch = False  # the results are resized on the device first
        pairs = Pairs(first, second, pairs.arrays)
        flows, carried = runner.run(model, task, pairs, carried, wishes, pairs_left, fetch)
        check_shape(flows.forward, len(first), first)
        if not on_host(flows.finite):
            raise ValueError("the model returned NaN or infinite values")
        if scaled != size:
            forward, backward, uncertainty = (
                None if field is None else _restored(field, tf.constant(size))
                for field in flows[:3]
            )
            flows = Flows(forward, backward, uncertainty, flows.finite)
    return flows, carried


@contextlib.contextmanager
def memory_explained(size: Sequence[int]) -> Iterator[None]:
    try:
        yield
    except tf.errors.ResourceExhaustedError as error:
        message = f"too little memory for frames of {size[1]}x{size[0]}: try a smaller scale"
        raise tf.errors.ResourceExhaustedError(None, None, message) from error


@graph
def _resized(frames: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    return geometry.resize_image(frames, [size[0], size[1]])


@graph
def _restored(field: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
    """Flow, or its uncertainty, in the pixels of frames of `size`."""
    extents = [size[0], size[1]]
    if field.shape.rank == 4:
        return geometry.resize_flow(field, extents)
    growth = tf.reduce_mean(as_xy(extents) / as_xy(size_of(field[..., None])))
    return geometry.resize_image(field[..., None], extents)[..., 0] * growth
