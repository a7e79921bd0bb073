"""The models that have a name, for `load`, `--model` and `tf-flowops train`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tf_flowops.models._base import FlowModel
from tf_flowops.models.cascade import Cascade
from tf_flowops.models.flownet import FlowNetC, PWCNet
from tf_flowops.models.raft import RAFT


class Preset(NamedTuple):
    description: str
    network: Callable[[], FlowModel]  # makes it untrained
    file: str | None = None  # in this folder, if it ships trained

    @property
    def path(self) -> Path:
        return Path(__file__).with_name(str(self.file))


PRESETS = {
    "default": Preset("the most accurate", Cascade, "default.keras"),
    "cascade": Preset("Cascade, as its constructor makes it", Cascade),
    "raft-small-convex": Preset("with learned upsampling", partial(RAFT, "small", convex=True)),
    "raft-small": Preset("RAFT's small version", partial(RAFT, "small")),
    "raft": Preset("RAFT", RAFT),
    "pwcnet": Preset("PWC-Net", PWCNet),
    "flownetc": Preset("FlowNetC", FlowNetC),
}
TRAINED = {name: preset for name, preset in PRESETS.items() if preset.file}
