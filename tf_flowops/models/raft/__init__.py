"""RAFT, and its authors' checkpoints."""

from tf_flowops.models.raft._checkpoint import read_pytorch, read_safetensors
from tf_flowops.models.raft._network import RAFT

__all__ = ["RAFT", "read_pytorch", "read_safetensors"]
