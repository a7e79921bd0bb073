"""`tf.data` readers for flow data sets, augmentation, and generated training data.

A data set yields `((first, second), flow, valid)`, or `((first, second),)` when it has no labels.
"""

from tf_flowops.data import layouts
from tf_flowops.data._augment import Augmentation, augment
from tf_flowops.data._generated.eddies import Eddies
from tf_flowops.data._generated.scenes import Rendered, Scenes, generated
from tf_flowops.data._generated.textures import texture_bank
from tf_flowops.data._generated.worlds import Clips, Worlds
from tf_flowops.data._generator import Generator
from tf_flowops.data._mix import mix
from tf_flowops.data._pairs import Pair
from tf_flowops.data._readers import (
    eth3d,
    file_list,
    flying_chairs,
    flying_things,
    frames,
    from_pairs,
    kitti,
    kitti_stereo,
    middlebury,
    middlebury_stereo,
    sintel,
    video,
)

# isort: split
# For `_jobs`, `training` and the commands.
from tf_flowops.data._default import default_generators as default_generators
from tf_flowops.data._default import default_textures as default_textures
from tf_flowops.data._folders import clips as clips
from tf_flowops.data._stream import Stream as Stream

__all__ = [
    "Augmentation",
    "Clips",
    "Eddies",
    "Generator",
    "Pair",
    "Rendered",
    "Scenes",
    "Worlds",
    "augment",
    "eth3d",
    "file_list",
    "flying_chairs",
    "flying_things",
    "frames",
    "from_pairs",
    "generated",
    "kitti",
    "kitti_stereo",
    "layouts",
    "middlebury",
    "middlebury_stereo",
    "mix",
    "sintel",
    "texture_bank",
    "video",
]
