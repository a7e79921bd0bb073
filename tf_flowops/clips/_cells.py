"""Sums up a pair of frames on a coarse grid of cells, which is little to bring to the host."""

from typing import NamedTuple

import cv2
import numpy as np
import tensorflow as tf

from tf_flowops import geometry
from tf_flowops._core.fields import rimmed, size_of
from tf_flowops._engine import Job, program, to_arrays
from tf_flowops.clips._sums import channel_mean
from tf_flowops.functional import backward_warp

_FAINT = 0.02  # of a frame's mean texture
_CLEAR = 0.25  # of a cell's texture. Past it cells weigh the same, so that the largest area wins
_NEAR, _AROUND = (3, 3), (9, 9)  # cells


class Cells(NamedTuple):
    """Means [h, w, C] over each cell. The second frame is read along a flow."""

    flow: np.ndarray
    is_inside: np.ndarray
    thumbnails: np.ndarray  # of the two frames as they lie
    greys: np.ndarray  # of both
    slope: np.ndarray  # that they have on average
    moments: np.ndarray  # that slope times each grey
    energies: np.ndarray  # of both slopes
    shared: np.ndarray  # one's slope times the other's, as xx, yy and xy. Noise cancels in it.

    @classmethod
    def of(
        cls, job: Job, first: tf.Tensor, second: tf.Tensor, way: tf.Tensor, cell: int
    ) -> "Cells":
        """`way` is a flow or a matrix. This waits for the device."""
        ((means,),) = to_arrays(_summed(job, first, second, way, cell=cell))
        return cls(*np.split(means, np.cumsum([2, 1, 2, 2, 2, 4, 2]), -1))

    def weights(self) -> np.ndarray:
        """High where both frames show the same texture, in two directions.

        Noise, a plain sky, a straight edge and what becomes hidden all get next to nothing.
        """
        xx, yy, xy = cv2.split(cv2.blur(self.shared, _NEAR))
        weakest = ((xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)).clip(0)
        energy = cv2.blur(self.energies.sum(-1), _NEAR) / 4
        clarity = np.minimum(weakest / (energy + _FAINT * energy.mean() + 1e-20) / _CLEAR, 1)
        # Thousands of cells of noise, of which some agree by chance, must not outvote a few beads.
        noise = max(np.median(energy - (xx + yy) / 2), 1e-20)
        return clarity**3 * (weakest / (weakest + noise)) ** 2

    def remainder(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What the flow lacks by Lucas and Kanade's step, and how sure that is.

        The light may differ by one gain, and by an offset that changes slowly.
        """
        gains = 1 / np.sqrt(np.tensordot(weights, self.energies, 2) + 1e-20)
        gains = (gains / gains.mean() * [-1, 1]).astype(np.float32)
        offset = cv2.blur(weights * (self.greys @ gains), _AROUND) / (
            cv2.blur(weights, _AROUND) + 1e-6
        )
        pull = self.moments.reshape(*weights.shape, 2, 2) @ gains - self.slope * offset[..., None]
        (x, y), (xx, yy, xy) = (
            cv2.split(cv2.blur(each.astype(float), _NEAR)) for each in (pull, self.shared)
        )
        determinant = np.maximum(xx * yy - xy * xy, 1e-40)
        step = np.dstack([xy * y - yy * x, xy * x - xx * y]) / determinant[..., None]
        sureness = weights * np.sqrt(determinant / (np.abs(xx + yy) + 1e-20))
        return step.clip(-2, 2), sureness / (sureness.max() + 1e-40)


@program
def _summed(first: tf.Tensor, second: tf.Tensor, way: tf.Tensor, *, cell: int) -> tf.Tensor:
    flow = geometry.transform_flow(way, size_of(first)) if way.shape.rank == 3 else way
    first, second = (channel_mean(frame[..., :3]) for frame in (first, second))
    moved = backward_warp(second, flow, border="clamp", interpolation="bicubic")
    greys = [tf.nn.avg_pool2d(rimmed(grey), 3, 1, "VALID") for grey in (first, moved)]
    (x, y), (u, v) = map(_slopes, greys)
    is_inside = tf.cast(geometry.in_frame(flow), tf.float32)[..., None]
    slope = [(x + u) / 2, (y + v) / 2]
    fields = [flow, is_inside, first, second, *greys, *slope]
    fields += [part * grey for part in slope for grey in greys]
    fields += [x * x + y * y, u * u + v * v]
    fields += [is_inside * each for each in (x * u, y * v, (x * v + y * u) / 2)]
    return tf.concat([tf.nn.avg_pool2d(field, cell, cell, "VALID") for field in fields], -1)


def _slopes(grey: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    padded = rimmed(grey) / 2
    return padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2], padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
