"""Resumable training runs, on one device or on many."""

from tf_flowops.training._cluster import default_strategy
from tf_flowops.training._held_out import hold_out
from tf_flowops.training._muon import Muon
from tf_flowops.training._recipe import OneCycle, Recipe
from tf_flowops.training._run import DivergedError
from tf_flowops.training._train import train

# isort: split
# For the command.
from tf_flowops.training._train import generator_of as generator_of
from tf_flowops.training._train import resumed as resumed

__all__ = ["DivergedError", "Muon", "OneCycle", "Recipe", "default_strategy", "hold_out", "train"]
