"""Resumable training runs, on one device or on many."""

from tf_flowops.training._cluster import default_strategy
from tf_flowops.training._loop import DivergedError, train
from tf_flowops.training._muon import Muon
from tf_flowops.training._recipe import OneCycle, Recipe

__all__ = ["DivergedError", "Muon", "OneCycle", "Recipe", "default_strategy", "train"]
