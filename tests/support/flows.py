"""Flow fields for the tests of the ops that scatter."""

import numpy as np
from hypothesis import strategies as st

from tests.support.harness import normal


def hostile_flow(*shape):
    flow = normal(*shape, 2, scale=2)
    values = [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 0.0, -1e-10]
    flow.flat[: 3 * len(values) : 3] = values
    return flow


def flow_to_one_point(height, width, point):
    grid = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
    return np.float32(point - grid)[None]


@st.composite
def flows(draw):
    shape = (
        draw(st.integers(1, 3)),
        draw(st.integers(1, 12)),
        draw(st.sampled_from([1, 7, 20, 131])),
    )
    flow = normal(*shape, 2, scale=draw(st.sampled_from([0.5, 3, 30])))
    return flow.round() if draw(st.booleans()) else flow
