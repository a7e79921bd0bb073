"""Pixels as files hold them: uint8 or uint16 [H, W, C], where C is grey, RGB or RGBA."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tf_flowops._core.arguments import TensorLike
from tf_flowops._core.fields import BRIGHTEST


def as_image(image: TensorLike, name: str) -> np.ndarray:
    """Grey, RGB or RGBA [H, W, C], of any type."""
    image = np.asarray(image)
    if image.ndim == 2:
        image = image[..., None]
    if image.ndim != 3 or image.shape[-1] not in (1, 3, 4) or not image.size:
        raise ValueError(
            f"{name} must have shape [H, W], or [H, W, C] with 1, 3 or 4 channels, "
            f"got {image.shape}"
        )
    return image


def as_pixels(image: TensorLike, name: str, dtype: type = np.uint8) -> np.ndarray:
    """A picture or a mask as pixels. Floats in [0, 1] become `dtype`."""
    image = as_image(image, name)
    if image.dtype in (np.uint8, np.uint16):
        return image
    if image.dtype == bool:
        return image * np.uint8(255)
    if np.issubdtype(image.dtype, np.integer):
        raise TypeError(
            f"{name} must hold uint8, uint16, bool, or floats in [0, 1], got {image.dtype}"
        )
    image = image.astype(np.float32, copy=False)
    darkest, brightest = image.min(), image.max()
    if not 1 - BRIGHTEST <= darkest <= brightest <= BRIGHTEST:
        raise ValueError(
            f"{name} must hold floats in [0, 1], got values from {darkest:g} to {brightest:g}"
        )
    return _scaled(image, np.iinfo(dtype).max, dtype)


def to_rgb(pixels: np.ndarray) -> np.ndarray:
    """A view with three channels: grey is repeated, and alpha dropped."""
    return np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3))


def to_floats(pixels: np.ndarray) -> np.ndarray:
    """RGB as float32 in [0, 1]."""
    return np.divide(to_rgb(pixels), np.iinfo(pixels.dtype).max, dtype=np.float32, order="C")


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else _scaled(pixels, 1 / 257, np.uint8)


def _scaled(image: np.ndarray, factor: float, dtype: type) -> np.ndarray:
    """Multiplied, rounded and clipped, in one pass where NumPy would take four."""
    import cv2

    depth = cv2.CV_8U if dtype is np.uint8 else cv2.CV_16U
    rows = image.reshape(len(image), -1)
    return cv2.addWeighted(rows, factor, rows, 0, 0, dtype=depth).reshape(image.shape)


class Levels(NamedTuple):
    """The numbers that are shown as black and as white, where a file's are not pixels."""

    black: float
    white: float
    dtype: np.dtype

    @classmethod
    def of(cls, image: np.ndarray) -> "Levels":
        """The least and the greatest finite number of an image's colours."""
        colours = image[..., :3]
        finite = colours[np.isfinite(colours)]
        least, most = (finite.min(), finite.max()) if finite.size else (np.inf, -np.inf)
        return cls(float(least), float(most), image.dtype)

    @classmethod
    def spanning(cls, each: Iterable["Levels"]) -> "Levels":
        blacks, whites, dtypes = zip(*each, strict=True)
        return cls(min(blacks), max(whites), np.result_type(*set(dtypes)))

    def to_pixels(self, image: np.ndarray) -> np.ndarray:
        """With 16 bits. What is not a number is black."""
        black, span = self._black_and_span()
        shown = (image[..., : 4 if (black, span) == (0, 1) else 3].astype(float) - black) / span
        return as_pixels(np.nan_to_num(shown.clip(0, 1)), "an image", np.uint16)

    def to_numbers(self, pixels: np.ndarray) -> np.ndarray:
        black, span = self._black_and_span()
        numbers = black + pixels * (span / np.iinfo(pixels.dtype).max)
        return np.asarray(numbers if self.dtype.kind == "f" else np.rint(numbers), self.dtype)

    def _black_and_span(self) -> tuple[float, float]:
        if self.dtype.kind == "f" and self.black >= 0 and self.white <= 1:
            return 0, 1
        return self.black, self.white - self.black or 1


class Turn(NamedTuple):
    """The steps that set stored pixels upright, in their order."""

    transpose: bool
    mirror_x: bool
    mirror_y: bool

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        if not any(self):
            return pixels
        if pixels.dtype not in (np.uint8, np.uint16) or pixels.shape[-1] > 4:
            turned = pixels.swapaxes(0, 1) if self.transpose else pixels
            return turned[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1]
        import cv2  # several times as fast as NumPy at moving whole pixels

        turned = cv2.transpose(pixels) if self.transpose else pixels
        if self.mirror_x or self.mirror_y:
            turned = cv2.flip(turned, -1 if self.mirror_x and self.mirror_y else int(self.mirror_x))
        return np.atleast_3d(turned)

    @classmethod
    def of_tag(cls, orientation: object) -> "Turn":
        """From the orientation tag of EXIF and TIFF."""
        return cls(
            orientation in (5, 6, 7, 8), orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
        )
