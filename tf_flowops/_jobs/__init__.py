"""The work of the commands on clips: from files, through an estimator, to files."""

from tf_flowops._jobs.clip_output import ClipOutput
from tf_flowops._jobs.flow import FlowJob
from tf_flowops._jobs.footage import Footage, open_footage
from tf_flowops._jobs.in_between import InBetweenJob, write_one_frame
from tf_flowops._jobs.outputs import check_targets
from tf_flowops._jobs.stabilize import StabilizeJob, Steadying
from tf_flowops._jobs.timeline import Pace

__all__ = [
    "ClipOutput",
    "FlowJob",
    "Footage",
    "InBetweenJob",
    "Pace",
    "StabilizeJob",
    "Steadying",
    "check_targets",
    "open_footage",
    "write_one_frame",
]
