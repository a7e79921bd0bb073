"""`tf.data` readers for flow data sets, augmentation, and generated training data.

A data set yields `((first, second), flow, valid)`, or `((first, second),)` when it has no labels.
"""

from tf_flowops.data import layouts
from tf_flowops.data._pairs import Pair, from_pairs
from tf_flowops.data._readers import (
    file_list,
    flying_chairs,
    flying_things,
    frames,
    kitti,
    middlebury,
    sintel,
    video,
)

__all__ = [
    "Pair",
    "file_list",
    "flying_chairs",
    "flying_things",
    "frames",
    "from_pairs",
    "kitti",
    "layouts",
    "middlebury",
    "sintel",
    "video",
]
