"""Pairs of frames on disk."""

import dataclasses
from typing import Any

import numpy as np

from tf_flowops import io
from tf_flowops._core.files import PathLike


@dataclasses.dataclass(frozen=True)
class Pair:
    """The files of one example.

    Attributes:
        first, second: the frames.
        flow: the true flow from `first` to `second`, if it is known.
        invalid: a picture that is white where the flow is not to be trusted.
        occlusions: Sintel's picture, white where a pixel has no match in `second`.
        non_occluded_flow: KITTI's `flow_noc` or `disp_noc` file.
        stereo: the frames are a rectified left and right view, and the files of flow hold the
            disparity. A disparity d is read as the flow (-d, 0).
        non_occluded: Middlebury's and ETH3D's picture, white where both views see a pixel.
    """

    first: PathLike
    second: PathLike
    flow: PathLike | None = None
    invalid: PathLike | None = None
    occlusions: PathLike | None = None
    non_occluded_flow: PathLike | None = None
    stereo: bool = False
    non_occluded: PathLike | None = None

    def unlabelled(self) -> "Pair":
        """The frames alone."""
        return Pair(self.first, self.second, stereo=self.stereo)

    def read(self) -> tuple[Any, ...]:
        """`((first, second), flow, valid)` as NumPy arrays, or `((first, second),)`."""
        frames = io.read_image(self.first), io.read_image(self.second)
        size = frames[0].shape[:2]
        self._check_size(self.second, frames[1], size)
        if self.flow is None:
            return (frames,)
        flow, valid = self._read_flow(self.flow)
        self._check_size(self.flow, flow, size)
        if self.invalid is not None:
            valid &= ~self._read_mask(self.invalid, size)
            flow[~valid] = 0
        return frames, flow, valid

    def regions(self, valid: np.ndarray) -> dict[str, np.ndarray]:
        """The parts of the mask `valid` that the pair's benchmark scores, by their names there.

        Sintel has "matched" and "unmatched". KITTI has "noc", the pixels that stay visible, and
        "occ", which is all of them. Middlebury's and ETH3D's stereo pairs have "nonocc". Other
        pairs have none.
        """
        if self.occlusions is not None:
            occluded = self._read_mask(self.occlusions, valid.shape)
            return {"matched": valid & ~occluded, "unmatched": valid & occluded}
        if self.non_occluded_flow is not None:
            _, visible = self._read_flow(self.non_occluded_flow)
            self._check_size(self.non_occluded_flow, visible, valid.shape)
            return {"noc": valid & visible, "occ": valid}
        if self.non_occluded is not None:
            # Grey marks the occluded pixels.
            return {"nonocc": valid & self._read_mask(self.non_occluded, valid.shape, above=0.75)}
        return {}

    def _read_flow(self, path: PathLike) -> tuple[np.ndarray, np.ndarray]:
        if not self.stereo:
            return io.read_flow(path)
        disparity, valid = io.read_disparity(path)
        return np.dstack([-disparity, np.zeros_like(disparity)]), valid

    def _read_mask(self, path: PathLike, size: tuple[int, ...], above: float = 0) -> np.ndarray:
        mask = io.read_image(path)[..., 0] > above
        self._check_size(path, mask, size)
        return mask

    def _check_size(self, path: PathLike, array: np.ndarray, size: tuple[int, ...]) -> None:
        if array.shape[:2] != size:
            raise ValueError(
                f"{path} is {array.shape[1]}x{array.shape[0]}, "
                f"but {self.first} is {size[1]}x{size[0]}"
            )
