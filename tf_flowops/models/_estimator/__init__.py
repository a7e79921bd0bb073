"""Runs a model on arrays: checking and moving frames, compiling, batching and overlapping."""

from tf_flowops.models._estimator.estimator import Estimator, PairFlow, estimate
from tf_flowops.models._estimator.frames import MAX_PIXELS
from tf_flowops.models._estimator.in_between import InBetween

__all__ = ["MAX_PIXELS", "Estimator", "InBetween", "PairFlow", "estimate"]
