"""Flow networks. Each maps RGB frames `[first, second]` in [0, 1], of any size, to flow."""

from tf_flowops.models._base import FlowModel
from tf_flowops.models._estimate import estimate
from tf_flowops.models._flownet import FlowNetC
from tf_flowops.models._load import load
from tf_flowops.models._pwc import PWCNet
from tf_flowops.models._raft import RAFT

__all__ = ["RAFT", "FlowModel", "FlowNetC", "PWCNet", "estimate", "load"]
