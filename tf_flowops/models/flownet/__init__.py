"""FlowNetC and its successor PWC-Net."""

from tf_flowops.models.flownet._flownet_c import FlowNetC
from tf_flowops.models.flownet._pwc import PWCNet

__all__ = ["FlowNetC", "PWCNet"]
