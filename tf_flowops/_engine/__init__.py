"""Runs a model on arrays: programs, and one stream of frames and flows on the device."""

from tf_flowops._engine.devices import current_device, graph, to_arrays
from tf_flowops._engine.frames import MAX_PIXELS
from tf_flowops._engine.network import Flows, Network
from tf_flowops._engine.pairs import flow_of_pair, flows_of_pairs
from tf_flowops._engine.programs import Job, compilations_done, program
from tf_flowops._engine.stream import Step, Stream

__all__ = [
    "MAX_PIXELS",
    "Flows",
    "Job",
    "Network",
    "Step",
    "Stream",
    "compilations_done",
    "current_device",
    "flow_of_pair",
    "flows_of_pairs",
    "graph",
    "program",
    "to_arrays",
]
