"""One colour scale for a whole clip, chosen before its first picture is drawn."""

import contextlib
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
import tensorflow as tf

from tf_flowops import interpolation, io, models
from tf_flowops._core.background import ahead
from tf_flowops._core.fields import shrink_factor
from tf_flowops._engine import current_device
from tf_flowops._jobs.footage import Footage
from tf_flowops.io.internal import Frame, to_floats

_SAMPLES = 8
_ENOUGH_PIXELS = 2**18
_PERCENTILE = 99.9  # a few wrong vectors do not set the scale
# The floor, under which a model's noise on a still scene would be drawn in strong colours.
_LEAST_PIXELS, _LEAST_SHARE_OF_DIAGONAL = 2.0, 0.002

_Stream = Callable[..., Iterable[models.PairFlow]]


class _Sample(NamedTuple):
    frames: list[np.ndarray]
    pixel: np.ndarray  # the width and height of one of theirs, in the footage's


def colour_scale(footage: Footage, estimator: models.Estimator, stream: _Stream) -> float:
    """The length in pixels of the fastest motion in a few pairs, none of which is a scene cut.

    `stream` is the job's own. A GPU would wait longer for another program than for these pairs.
    A CPU pays by the pixel, so there a model that takes any size gets small frames.
    """
    shrinks = not current_device().capability and isinstance(estimator.model, models.Cascade)
    most = _ENOUGH_PIXELS / estimator.scale**2 if shrinks else math.inf
    stream = functools.partial(stream, total=1) if shrinks else stream
    scale, speeds = _LEAST_PIXELS, []
    # The job itself reports what is wrong with a frame, when it gets there.
    with contextlib.suppress(io.FileFormatError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = ahead(functools.partial(_read, most), footage.samples(_SAMPLES))
        for (frames, pixel), result in _flows(samples, stream):
            diagonal = math.hypot(*pixel * frames[0].shape[1::-1])
            scale = max(scale, _LEAST_SHARE_OF_DIAGONAL * diagonal)
            lengths = np.linalg.norm(np.asarray(result.forward)[::4, ::4] * pixel, axis=-1)
            speeds.append((float(np.percentile(lengths, _PERCENTILE)), frames))
    for speed, (first, second) in sorted(speeds, key=lambda found: -found[0]):
        if speed > scale:
            flows = [result.forward for result in stream([first, second, first])]
            arrays = to_floats(first), to_floats(second), *flows
            with tf.device("/CPU:0"):  # a GPU would take longer to load the kernels
                if not interpolation.is_scene_cut(*(np.asarray(a)[None] for a in arrays))[0]:
                    scale = speed
    return float(f"{scale:.3g}")  # as printed, so that --max-magnitude can repeat it


def _read(most_pixels: float, pair: Sequence[Frame]) -> _Sample:
    frames = [frame.read() for frame in pair]
    size = np.array(frames[0].shape[1::-1], np.float32)
    small = np.ceil(size / shrink_factor(frames[0].shape[:2], most_pixels))
    if (small < size).any():
        extents = small.astype(int).tolist()
        shrunk = (cv2.resize(frame, extents, interpolation=cv2.INTER_AREA) for frame in frames)
        frames = list(map(np.atleast_3d, shrunk))
    return _Sample(frames, size / small)


def _flows(
    samples: Iterator[_Sample], stream: _Stream
) -> Iterator[tuple[_Sample, models.PairFlow]]:
    """A GPU has whole batches to fill, so there the pairs after the first run as one clip."""
    more = 0
    for sample in samples:
        size, group = sample.frames[0].shape[:2], [sample, *itertools.islice(samples, more)]
        group = [each for each in group if all(f.shape[:2] == size for f in each.frames)]
        results = stream(frame for each in group for frame in each.frames)
        yield from zip(group, itertools.islice(results, 0, None, 2), strict=True)
        more = _SAMPLES if current_device().capability else 0
