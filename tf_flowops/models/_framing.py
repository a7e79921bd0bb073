"""Pads frames to a size that a network can halve, and tells where they then lie."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_flowops._core.arguments import TensorLike, sizes
from tf_flowops._core.fields import Extent, as_flow, as_frames, as_xy, pixel_grid
from tf_flowops.functional import sample
from tf_flowops.geometry import resize_flow


def stack_frames(inputs: Any) -> tf.Tensor:
    """The batch of first frames and then that of second frames, as float32 [2N, H, W, 3]."""
    if not isinstance(inputs, list | tuple) or len(inputs) != 2:
        got = f"{len(inputs)} items" if isinstance(inputs, list | tuple) else type(inputs).__name__
        raise ValueError(f"a flow model takes the list [first, second], got {got}")
    first, second = as_frames(inputs[0], "first"), as_frames(inputs[1], "second")
    shape = first.shape
    if not (
        shape.is_compatible_with(second.shape)
        and shape.is_compatible_with([None, None, None, 3])
        and 0 not in shape.with_rank(4)[1:]
    ):
        raise ValueError(
            "first and second must be batches of RGB frames of one shape [N, H, W, 3], "
            f"got {first.shape} and {second.shape}"
        )
    if None not in (first.shape[0], second.shape[0]):
        return tf.concat([first, second], 0)  # on a CPU, XLA's stack takes several times as long
    count, height, width, _ = sizes(first, 4)
    # Unlike concat, stack also refuses batches whose lengths turn out to differ at run time.
    return tf.reshape(tf.stack([first, second]), [2 * count, height, width, 3])


def read_at(maps: tf.Tensor, positions: tf.Tensor) -> tf.Tensor:
    """Reads every map of a batch at the same positions [H, W, 2]."""
    return sample(maps, tf.tile(positions[None], [tf.shape(maps)[0], 1, 1, 1]), border="clamp")


class Framing:
    """Frames of (height, width), centred in the next multiple of `multiple`."""

    def __init__(self, size: tuple[Extent, Extent], multiple: int) -> None:
        self.size = size
        self.padded_size = tuple(extent + -extent % multiple for extent in size)
        self.top, self.left = (-extent % multiple // 2 for extent in size)
        self.is_exact = all(isinstance(extent, int) and not extent % multiple for extent in size)

    def pad(self, images: tf.Tensor) -> tf.Tensor:
        """Repeats the edges."""
        starts = self.top, self.left
        for axis, start, extent, padded in zip(
            (1, 2), starts, self.size, self.padded_size, strict=True
        ):
            if not isinstance(extent, int):
                nearest = tf.clip_by_value(tf.range(padded) - start, 0, extent - 1)
                images = tf.gather(images, nearest, axis=axis)
            elif padded > extent:  # on a CPU, XLA's gather takes several times as long
                first, last = (
                    images[(slice(None),) * axis + (np.s_[k : k + 1],)] for k in (0, extent - 1)
                )
                images = tf.concat(
                    [*[first] * start, images, *[last] * (padded - extent - start)], axis
                )
        return images

    def crop(self, images: tf.Tensor) -> tf.Tensor:
        if self.is_exact:
            return images
        height, width = self.size
        return images[:, self.top : self.top + height, self.left : self.left + width]

    def pixel_size(self, size: tuple[Extent, Extent]) -> tf.Tensor:
        """The (x, y) extent of one pixel of a picture of `size` that spans the frame."""
        return as_xy(self.size) / as_xy(size)

    def positions(self, size: tuple[Extent, Extent]) -> tf.Tensor:
        """Where that picture's pixels lie in the padded frame, as [height, width, 2]."""
        corner = as_xy((self.top, self.left))
        return corner + (pixel_grid(*size) + 0.5) * self.pixel_size(size) - 0.5

    def on_cells(self, initial_flow: TensorLike, features: tf.Tensor, cell: int) -> tf.Tensor:
        """A first guess in cells of `cell` padded pixels. `features` holds both frames' batches."""
        flow = as_flow(initial_flow, "initial_flow")
        pairs = features.shape[0] and features.shape[0] // 2
        if not flow.shape.is_compatible_with([pairs, None, None, 2]):
            raise ValueError(
                f"initial_flow must have shape [{pairs or 'N'}, H, W, 2], got {flow.shape}"
            )
        padded = self.pad(resize_flow(flow, self.size))
        return resize_flow(padded, [extent // cell for extent in self.padded_size])
