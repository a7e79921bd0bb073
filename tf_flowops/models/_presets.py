"""The models that have a name, for `load`, `--model` and `tf-flowops train`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tf_flowops.models._base import FlowModel
from tf_flowops.models.cascade import Cascade, CascadeDesign
from tf_flowops.models.flownet import FlowNetC, PWCNet
from tf_flowops.models.raft import RAFT


class Preset(NamedTuple):
    description: str
    network: Callable[[], FlowModel]  # makes it untrained
    file: str | None = None  # in this folder, if it ships trained

    @property
    def path(self) -> Path:
        return Path(__file__).with_name(str(self.file))


_LEVEL = 1e-5  # less than one of 16 bits, so a dim picture gives what a bright one does
_DEFAULT = CascadeDesign(blocks=(2, 3, 1), shared=False, polishes=2, least_contrast=_LEVEL)
_QUICK = CascadeDesign(
    stem=(),
    channels=(32, 48, 64),
    blocks=(1, 1, 1),
    motion_channels=(16, 32, 48),
    pyramid_levels=(1, 2, 2),
    radii=(2, 2, 3),
    updates=(1, 2, 2, 3, 2),
    shared=False,
    polishes=1,
    least_contrast=_LEVEL,
)

PRESETS = {
    "default": Preset("the most accurate", partial(Cascade, design=_DEFAULT), "default.keras"),
    "quick": Preset("for CPUs and live video", partial(Cascade, design=_QUICK), "quick.keras"),
    "cascade": Preset("Cascade, as its constructor makes it", Cascade),
    "raft-small-convex": Preset("with learned upsampling", partial(RAFT, "small", convex=True)),
    "raft-small": Preset("RAFT's small version", partial(RAFT, "small")),
    "raft": Preset("RAFT", RAFT),
    "pwcnet": Preset("PWC-Net", PWCNet),
    "flownetc": Preset("FlowNetC", FlowNetC),
}
TRAINED = {name: preset for name, preset in PRESETS.items() if preset.file}
