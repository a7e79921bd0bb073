"""From the numbers of a TIFF page to grey, RGB or RGBA."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tf_flowops.io._pixels import Turn, as_pixels

_WHITE_IS_0, _BLACK_IS_0, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_NOT_ALPHA, _PREMULTIPLIED = 0, 1
_JPEG = 7


def is_plain(page: Any) -> bool:
    """Whether tifffile's numbers are of a kind that `values` knows."""
    return _kind(page) in (_WHITE_IS_0, _BLACK_IS_0, _RGB, _PALETTE)


def by_pillow(path: Path, page: Any) -> np.ndarray:
    """Any other kind, such as CMYK or Lab, as upright RGB."""
    with Image.open(path, formats=["TIFF"]) as image:
        image.seek(page.index)
        return np.asarray(image.convert("RGB"))


def values(page: Any, stored: np.ndarray) -> np.ndarray:
    """Upright [H, W, samples], in which a larger number is brighter and alpha stands apart."""
    if _kind(page) == _PALETTE:
        if lookup_table(page) is None:
            alpha = stored[..., 1:2] * np.uint16(257 if _palette(page).itemsize == 2 else 1)
            colours = _palette(page)[stored[..., 0].astype(np.intp)]
            stored = np.dstack([colours, alpha.astype(colours.dtype)])
    elif stored.dtype == bool:
        stored = stored * np.uint8(255)
    elif stored.dtype.kind == "u" and np.any(np.array(page.bitspersample) % 8):
        stored = _widened(stored, page.bitspersample)
    if _kind(page) == _WHITE_IS_0 and stored.dtype.kind in "ui":
        stored = ~stored
    if page.extrasamples[:1] == (_PREMULTIPLIED,) and stored.shape[-1] in (2, 4):
        stored = _without_premultiplying(stored)
    return Turn.of_tag(page.tags.valueof("Orientation"))(stored)


def has_channels(page: Any) -> bool:
    """Whether its samples are separate measurements, and not a colour or alpha."""
    return _kind(page) == _BLACK_IS_0 and page.samplesperpixel > 2


def picture(page: Any, image: np.ndarray) -> np.ndarray:
    """The grey, RGB or RGBA in what `values` gave."""
    if (table := lookup_table(page)) is not None:
        return np.asarray(table.T[image[..., 0]])
    colours = 3 if image.shape[-1] >= 3 else 1
    if image.shape[-1] == colours or page.extrasamples[:1] == (_NOT_ALPHA,):
        return image[..., :colours]
    return image[..., :4] if colours == 3 else image[..., [0, 0, 0, 1]]


def lookup_table(page: Any) -> np.ndarray | None:
    """ImageJ's palette, which only tints numbers that are measurements."""
    return page.colormap if page.parent.is_imagej and _kind(page) == _PALETTE else None


def _kind(page: Any) -> int:
    if "PhotometricInterpretation" not in page.tags:
        return _RGB if page.samplesperpixel in (3, 4) else _BLACK_IS_0
    if page.photometric == _YCBCR and page.compression == _JPEG and page.samplesperpixel == 3:
        return _RGB  # as its decoder returns it
    return int(page.photometric)


def _palette(page: Any) -> np.ndarray:
    if page.colormap is None:
        raise ValueError("its palette is missing")
    # Some programs fill in 8 bits, where the format asks for 16.
    return np.asarray(page.colormap.T, np.uint8 if page.colormap.max() < 256 else np.uint16)


def _widened(stored: np.ndarray, bits: int | tuple[int, ...]) -> np.ndarray:
    if isinstance(bits, tuple):  # such as 5, 6 and 5, which tifffile has scaled
        return stored
    return as_pixels(stored / (2**bits - 1), "a page", np.uint16)


def _without_premultiplying(stored: np.ndarray) -> np.ndarray:
    opaque = np.iinfo(stored.dtype).max if stored.dtype.kind == "u" else 1
    alpha = stored[..., -1:]
    colours = stored[..., :-1] * float(opaque) / np.where(alpha > 0, alpha, opaque)
    colours = np.minimum(colours, opaque) if stored.dtype.kind == "u" else colours
    return np.dstack([colours.astype(stored.dtype), alpha])
