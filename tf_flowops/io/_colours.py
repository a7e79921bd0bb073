"""Between a codec's frames and pixels, through FFmpeg's swscale."""

import threading
from pathlib import Path
from typing import Any

import numpy as np

from tf_flowops._core.files import FileFormatError
from tf_flowops.io._containers import pyav
from tf_flowops.io._filters import Chain
from tf_flowops.io._pixels import to_8_bits

# swscale's BICUBIC, FULL_CHR_H_INT, FULL_CHR_H_INP and ACCURATE_RND. Its defaults tint grey green.
_ACCURATE = 0x4 | 0x2000 | 0x4000 | 0x40000
_UNSPECIFIED, _FULL_RANGE = 2, 2
_MEANINGLESS_MATRICES = (0, 3)  # for YUV: "RGB" and "reserved", which some cameras write
_LINEAR_MATRICES = (1, _UNSPECIFIED, 4, 5, 6, 7, 9)  # all that swscale converts
_OTHER_MATRICES = {8: "YCgCo", 10: "BT.2020 with constant luminance", 14: "ICtCp"}
_SUBSAMPLING = {(2, 2): "420", (2, 4): "422"}  # by the chroma samples across and down 4x4 pixels


def is_yuv(stored: Any) -> bool:
    return not stored.is_rgb and len(stored.components) >= 3


def check_matrix(path: Path, frame: Any) -> None:
    """Refuses colours that cannot be converted, and clears a tag that means nothing."""
    if not is_yuv(frame.format):
        return
    if frame.colorspace in _MEANINGLESS_MATRICES:
        frame.colorspace = _UNSPECIFIED
    if frame.colorspace not in _LINEAR_MATRICES:
        name = _OTHER_MATRICES.get(frame.colorspace, f"matrix number {frame.colorspace}")
        raise FileFormatError(
            f"{path}: its colours are stored as {name}, which cannot be read: convert it to BT.709"
        )


def to_pixels(frame: Any) -> np.ndarray:
    """A decoded frame as grey, RGB or RGBA, with 16 bits if it has more than 8."""
    stored = frame.format
    is_deep = stored.components[0].bits > 8
    alpha = "a" if _has_alpha(frame) else ""
    if len(stored.components) == 1 and not (stored.has_palette or stored.is_rgb):
        return np.atleast_3d(_converted(frame, "gray16le" if is_deep else "gray").to_ndarray())
    if is_yuv(stored):
        if is_deep:  # on the direct way, white would become 255 * 256
            subsampling = _SUBSAMPLING.get((stored.chroma_width(4), stored.chroma_height(4)), "444")
            frame = _converted(frame, f"yuv{alpha}{subsampling}p16le", dst_color_range=_FULL_RANGE)
        # The values are the same by way of planes, in half the time.
        frame = _converted(frame, f"gbr{alpha}p{'16le' * is_deep}")
    layouts = ("rgba", "rgba64le") if alpha else ("rgb24", "rgb48le")
    pixels = _converted(frame, layouts[is_deep]).to_ndarray()
    if alpha and is_deep and is_yuv(stored):  # swscale fills the low bits with 0, even if opaque
        pixels[..., 3] |= pixels[..., 3] >> stored.components[0].bits
    return pixels


def _has_alpha(frame: Any) -> bool:
    if frame.format.has_palette:
        return bool((np.frombuffer(frame.planes[1], "<u4") >> 24 < 255).any())
    return any(component.is_alpha for component in frame.format.components)


def _converted(frame: Any, layout: str, **options: int) -> Any:
    # A new reformatter, since the frame's own would keep its buffers for as long as the frame.
    reformatter = pyav().video.reformatter.VideoReformatter()
    return reformatter.reformat(frame, format=layout, interpolation=_ACCURATE, threads=1, **options)


class ToYuv(threading.local):
    """Turns pixels into the frames that an encoder is set up for, on any thread.

    Args:
        siting: where the codec's colour samples lie, which only the scale filter can be told.
    """

    def __init__(self, encoder: Any, siting: str) -> None:
        size = f"w={encoder.width}:h={encoder.height}:flags={_ACCURATE}"
        colours = f"out_color_matrix={encoder.colorspace}:out_range={encoder.color_range}"
        scale = "scale", f"{size}:{colours}:out_chroma_loc={siting}"
        self._chain = Chain(scale, ("format", "yuv420p"), threads=1)

    def __call__(self, pixels: np.ndarray) -> Any:
        pixels = to_8_bits(pixels)
        height, width, channels = pixels.shape
        frame = pyav().VideoFrame(width, height, {1: "gray", 3: "rgb24", 4: "rgba"}[channels])
        # Unlike PyAV, NumPy lets other threads run while it copies.
        strides = frame.planes[0].line_size, channels, 1
        np.ndarray(pixels.shape, np.uint8, frame.planes[0], strides=strides)[...] = pixels
        frame.color_range = _FULL_RANGE
        (converted,) = self._chain.push(frame)
        return converted
