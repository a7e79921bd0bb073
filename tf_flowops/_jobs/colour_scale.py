"""One colour scale for a whole clip, chosen before its first picture is drawn."""

import contextlib
import math
import warnings

import numpy as np

from tf_flowops import interpolation, io, models
from tf_flowops._jobs.footage import Footage
from tf_flowops.io.internal import to_floats

_SAMPLES = 8
_PERCENTILE = 99.9  # a few wrong vectors do not set the scale
# The floor, under which a model's noise on a still scene would be drawn in strong colours.
_LEAST_PIXELS, _LEAST_SHARE_OF_DIAGONAL = 2.0, 0.002


def colour_scale(footage: Footage, estimator: models.Estimator) -> float:
    """The length in pixels of the fastest motion in a few pairs, none of which is a scene cut."""
    scale = _LEAST_PIXELS
    # The job itself reports what is wrong with a frame, when it gets there.
    with contextlib.suppress(io.FileFormatError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for pair in footage.samples(_SAMPLES):
            frames = [frame.read() for frame in pair]
            if frames[0].shape[:2] != frames[1].shape[:2]:
                continue
            scale = max(scale, _LEAST_SHARE_OF_DIAGONAL * math.hypot(*frames[0].shape[:2]))
            forward = _flow(estimator, frames, footage.pairs)
            speed = float(np.percentile(np.linalg.norm(forward[::4, ::4], axis=-1), _PERCENTILE))
            if speed > scale:
                backward = _flow(estimator, frames[::-1], footage.pairs)
                arrays = *map(to_floats, frames), forward, backward
                if not interpolation.is_scene_cut(*(array[None] for array in arrays))[0]:
                    scale = speed
    return float(f"{scale:.3g}")  # as printed, so that --max-magnitude can repeat it


def _flow(estimator: models.Estimator, frames: list[np.ndarray], total: int) -> np.ndarray:
    # The job's length selects the job's own program, where a call would trace another.
    (result,) = estimator.stream(frames, total=total)
    return np.asarray(result.forward)
