"""Reading and writing flow files, frames and videos."""

from tf_flowops._core.files import FileFormatError
from tf_flowops.io._flow import FLOW_EXTENSIONS, read_flow, read_pfm, write_flow
from tf_flowops.io._images import IMAGE_EXTENSIONS, read_image, read_video, write_image

# isort: split
# For the commands, not for users.
from tf_flowops.io._images import WRITABLE_EXTENSIONS as WRITABLE_EXTENSIONS

__all__ = [
    "FLOW_EXTENSIONS",
    "IMAGE_EXTENSIONS",
    "FileFormatError",
    "read_flow",
    "read_image",
    "read_pfm",
    "read_video",
    "write_flow",
    "write_image",
]
