"""What our jobs and the peer's share: their names, their frames and their clock."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import numpy as np

SINTEL = (436, 1024)
CALLS = 300

FLOOR = "a script that imports the framework and runs one convolution"
FIRST_PAIR = "two 436×1024 images to a flow file, the first time"
LATER_PAIR = "two 436×1024 images to a flow file, later"
FIRST_VIDEO = "the clip to a flow video, the first time"
LATER_VIDEO = "the clip to a flow video, later"
VIDEO_RATE = "the clip to a flow video, from the first result on"
INTERPOLATE = "`interpolate` on the clip's first 10 s, later"
INTERPOLATE_RATE = "`interpolate`, from its first result on"
STABILIZE = "`stabilize` on the clip's first 10 s, later"
STABILIZE_RATE = "`stabilize`, from its first result on"
SLOWEST = "the slowest `estimate` of a 436×1024 pair after the first"
ESTIMATE = "warm: a 436×1024 pair, uint8 arrays to array"
ESTIMATE_FLOATS = "warm: a 436×1024 pair, float32 arrays to array"
STREAM = "warm: the clip's frames to flow arrays, as a stream"
ON_DEVICE = "warm, compiled by hand: a 436×1024 pair on the device"
UNITS = {
    **dict.fromkeys([FIRST_VIDEO, LATER_VIDEO], "s"),
    VIDEO_RATE: "pairs/s",
    INTERPOLATE: "s",
    INTERPOLATE_RATE: "pairs/s",
    STABILIZE: "s",
    STABILIZE_RATE: "pairs/s",
    **dict.fromkeys([FIRST_PAIR, LATER_PAIR, FLOOR], "s"),
    **dict.fromkeys([SLOWEST, ESTIMATE, ESTIMATE_FLOATS], "ms"),
    STREAM: "pairs/s",
    ON_DEVICE: "ms",
}
IN_THE_README = (FIRST_VIDEO, LATER_VIDEO, VIDEO_RATE, LATER_PAIR, ESTIMATE, ON_DEVICE)
ON_A_CPU_IN_THE_README = (FIRST_VIDEO, LATER_PAIR, ESTIMATE)

Measures = dict[str, Callable[[], float]]  # for each job that is ready, what times it


def frames(clip: Path, count: int, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
    height, width = size or (None, None)
    with av.open(str(clip)) as container:
        for frame in itertools.islice(container.decode(video=0), count):
            yield frame.to_ndarray(format="rgb24", height=height, width=width)


def there_and_back(clip: Path) -> Iterator[np.ndarray]:
    """Frames from memory, without end."""
    some = list(frames(clip, 16))
    return itertools.cycle(some + some[-2:0:-1])


def slowest(call: Callable[[], object], calls: int) -> float:
    """In milliseconds, of that many calls."""
    times = [time.perf_counter()]
    for _ in range(calls):
        call()
        times.append(time.perf_counter())
    return 1e3 * float(np.diff(times).max())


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


def rate(results: Iterator[object], seconds: float = 1.5) -> float:
    """Results a second, from the first on."""
    next(results)
    start = time.perf_counter()
    for count, _ in enumerate(results, 1):
        if (passed := time.perf_counter() - start) > seconds and count >= 8:
            break
    return count / passed
