"""Reading and writing flow files, frames and videos."""

from tf_flowops._core.files import FileFormatError
from tf_flowops.io._disparity import read_disparity, write_disparity
from tf_flowops.io._flow import FLOW_EXTENSIONS, read_flow, read_pfm, write_flow
from tf_flowops.io._images import IMAGE_EXTENSIONS, read_image, write_image
from tf_flowops.io._read_clip import read_video
from tf_flowops.io._write_video import VIDEO_EXTENSIONS, write_video

__all__ = [
    "FLOW_EXTENSIONS",
    "IMAGE_EXTENSIONS",
    "VIDEO_EXTENSIONS",
    "FileFormatError",
    "read_disparity",
    "read_flow",
    "read_image",
    "read_pfm",
    "read_video",
    "write_disparity",
    "write_flow",
    "write_image",
    "write_video",
]
