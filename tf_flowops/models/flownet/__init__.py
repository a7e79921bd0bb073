"""FlowNetC and its successor PWC-Net."""

from tf_flowops.models.flownet._coarse_to_fine import leaky_relu
from tf_flowops.models.flownet._flownet_c import FlowNetC
from tf_flowops.models.flownet._pwc import PWCNet

__all__ = ["FlowNetC", "PWCNet", "leaky_relu"]
