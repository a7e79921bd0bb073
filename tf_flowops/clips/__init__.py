"""Tasks over a clip. Each reads the engine's stream and owns its state. `Estimator` offers them."""

from tf_flowops.clips._blend import Blend
from tf_flowops.clips._camera import Pose, poses
from tf_flowops.clips._flows import PairFlow, pair_flows, prepare_pictures
from tf_flowops.clips._in_between import InBetween, checked_wish, in_between
from tf_flowops.clips._moving import moved
from tf_flowops.clips._steadying import steady_views
from tf_flowops.clips._tracks import Track, tracks

__all__ = [
    "Blend",
    "InBetween",
    "PairFlow",
    "Pose",
    "Track",
    "checked_wish",
    "in_between",
    "moved",
    "pair_flows",
    "poses",
    "prepare_pictures",
    "steady_views",
    "tracks",
]
