"""Cascade, the default network."""

from tf_flowops.models.cascade._design import CascadeDesign
from tf_flowops.models.cascade._network import Cascade

__all__ = ["Cascade", "CascadeDesign"]
