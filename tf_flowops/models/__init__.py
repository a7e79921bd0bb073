"""Flow networks. Each maps RGB frames `[first, second]` in [0, 1], of any size, to flow."""

from tf_flowops._engine import MAX_PIXELS
from tf_flowops.clips import InBetween, PairFlow, Pose, Track
from tf_flowops.models._base import FlowModel
from tf_flowops.models._estimator import Estimator, estimate
from tf_flowops.models._load import load
from tf_flowops.models.cascade import Cascade, CascadeDesign
from tf_flowops.models.flownet import FlowNetC, PWCNet
from tf_flowops.models.raft import RAFT

# isort: split
# For `cli`, `pruning`, `training` and the top level.
from tf_flowops.models._base import BuiltModel as BuiltModel
from tf_flowops.models._convert import export_checked as export_checked
from tf_flowops.models._export import export_portable as export_portable
from tf_flowops.models._load import origins as origins
from tf_flowops.models._presets import PRESETS as PRESETS
from tf_flowops.models._presets import TRAINED as TRAINED
from tf_flowops.models._pruned_layers import places as places
from tf_flowops.models.flownet import leaky_relu as leaky_relu

__all__ = [
    "MAX_PIXELS",
    "RAFT",
    "Cascade",
    "CascadeDesign",
    "Estimator",
    "FlowModel",
    "FlowNetC",
    "InBetween",
    "PWCNet",
    "PairFlow",
    "Pose",
    "Track",
    "estimate",
    "load",
]
