"""What the rest of the package needs beyond `io`'s public names: stored pixels, times, sound."""

from tf_flowops.io._flow import write_array
from tf_flowops.io._frames import Frame, Look
from tf_flowops.io._images import WRITABLE_EXTENSIONS, is_animation, read_pixels
from tf_flowops.io._pixels import to_8_bits, to_floats, to_rgb
from tf_flowops.io._read_clip import open_video, read_video_pixels, refuse_times
from tf_flowops.io._read_video import Video
from tf_flowops.io._sound import Sound
from tf_flowops.io._tiff import TIFF_EXTENSIONS, Stack, View
from tf_flowops.io._write_video import CLIP_EXTENSIONS, QUALITY, write_frames

__all__ = [
    "CLIP_EXTENSIONS",
    "QUALITY",
    "TIFF_EXTENSIONS",
    "WRITABLE_EXTENSIONS",
    "Frame",
    "Look",
    "Sound",
    "Stack",
    "Video",
    "View",
    "is_animation",
    "open_video",
    "read_pixels",
    "read_video_pixels",
    "refuse_times",
    "to_8_bits",
    "to_floats",
    "to_rgb",
    "write_array",
    "write_frames",
]
