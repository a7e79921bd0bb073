"""Tasks over a clip. Each reads the engine's stream and owns its state. `Estimator` offers them."""

from tf_flowops.clips._blend import Blend
from tf_flowops.clips._flows import PairFlow, pair_flows
from tf_flowops.clips._in_between import InBetween, checked_wish, in_between

__all__ = ["Blend", "InBetween", "PairFlow", "checked_wish", "in_between", "pair_flows"]
