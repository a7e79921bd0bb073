"""What our jobs and the peer's share: their names, their frames and their clock."""

import statistics
import time
from collections.abc import Callable, Iterator

import numpy as np
import skimage.data
from PIL import Image

SINTEL, FULL_HD = (436, 1024), (1080, 1920)
BATCH = 8

ESTIMATE = "one 436×1024 pair, uint8 arrays to array"
ESTIMATE_FLOATS = "one 436×1024 pair, float32 arrays to array"
ON_DEVICE = {
    "one 436×1024 pair on the device": (1, *SINTEL),
    f"a 436×1024 pair on the device, in batches of {BATCH}": (BATCH, *SINTEL),
    "one 1080p pair on the device": (1, *FULL_HD),
}
STREAM = "1080p frames to flow arrays"
TO_FILES = "a 1080p video to .flo files"
TO_VIDEO = "a 1080p video to a flow video"
INTERPOLATE = "a 1080p video to one with twice the frames"
FIRST_TRAINING = "train, to the first step: first run"
LATER_TRAINING = "train, to the first step: later runs"
UNITS = {
    **dict.fromkeys([ESTIMATE, ESTIMATE_FLOATS, *ON_DEVICE], "ms"),
    **dict.fromkeys([STREAM, TO_FILES, TO_VIDEO, INTERPOLATE], "pairs/s"),
    **dict.fromkeys([FIRST_TRAINING, LATER_TRAINING], "s"),
}

Measures = dict[str, Callable[[], float]]  # for each job that is ready, what times it
_SWAY = 100  # pixels


def footage(size: tuple[int, int], count: int) -> Iterator[np.ndarray]:
    """uint8 frames of a camera that circles over a photograph."""
    height, width = size
    photograph = Image.fromarray(skimage.data.stereo_motorcycle()[0])
    scene = np.asarray(photograph.resize((width + 2 * _SWAY, height + 2 * _SWAY)))
    for angle in np.arange(count) / 20:
        top, left = (round(_SWAY * (1 + wave(angle))) for wave in (np.sin, np.cos))
        yield scene[top : top + height, left : left + width].copy()


def milliseconds(
    call: Callable[[], object], wait: Callable[[], object] = lambda: None, seconds: float = 0.4
) -> float:
    """The median wall time of a call, over rounds of five that each end with `wait`."""
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        for _ in range(5):
            call()
        wait()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times) / 5
