"""One colour scale for a whole clip, chosen before its first picture is drawn."""

import contextlib
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import tensorflow as tf

from tf_flowops import interpolation, io, models
from tf_flowops._core.background import ahead
from tf_flowops._engine import current_device
from tf_flowops._jobs.footage import Footage
from tf_flowops.io.internal import to_floats

_SAMPLES = 8
_PERCENTILE = 99.9  # a few wrong vectors do not set the scale
# The floor, under which a model's noise on a still scene would be drawn in strong colours.
_LEAST_PIXELS, _LEAST_SHARE_OF_DIAGONAL = 2.0, 0.002

_Stream = Callable[..., Iterable[models.PairFlow]]


def colour_scale(footage: Footage, stream: _Stream) -> float:
    """The length in pixels of the fastest motion in a few pairs, none of which is a scene cut.

    `stream` is the job's own, since another would need another program.
    """
    scale, samples = _LEAST_PIXELS, []
    # The job itself reports what is wrong with a frame, when it gets there.
    with contextlib.suppress(io.FileFormatError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        pairs = ahead(lambda pair: [frame.read() for frame in pair], footage.samples(_SAMPLES))
        for (first, second), result in _flows(pairs, stream):
            scale = max(scale, _LEAST_SHARE_OF_DIAGONAL * math.hypot(*first.shape[:2]))
            speeds = np.linalg.norm(np.asarray(result.forward)[::4, ::4], axis=-1)
            samples.append((float(np.percentile(speeds, _PERCENTILE)), first, second))
    for speed, first, second in sorted(samples, key=lambda sample: -sample[0]):
        if speed > scale:
            flows = [result.forward for result in stream([first, second, first])]
            arrays = to_floats(first), to_floats(second), *flows
            with tf.device("/CPU:0"):  # a GPU would take longer to load the kernels
                if not interpolation.is_scene_cut(*(np.asarray(a)[None] for a in arrays))[0]:
                    scale = speed
    return float(f"{scale:.3g}")  # as printed, so that --max-magnitude can repeat it


def _flows(
    pairs: Iterator[list[np.ndarray]], stream: _Stream
) -> Iterator[tuple[list[np.ndarray], models.PairFlow]]:
    """A GPU has whole batches to fill, so there the pairs after the first run as one clip."""
    more = 0
    for pair in pairs:
        size, group = pair[0].shape[:2], [pair, *itertools.islice(pairs, more)]
        group = [both for both in group if all(frame.shape[:2] == size for frame in both)]
        results = stream(itertools.chain(*group))
        yield from zip(group, itertools.islice(results, 0, None, 2), strict=True)
        more = _SAMPLES if current_device().capability else 0
