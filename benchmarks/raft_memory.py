"""Peak memory of RAFT-small on the CPU, from 540p to 4K, each in a process of its own."""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor

SIZES = ((540, 960), (1080, 1920), (2160, 3840))


def measure(height: int, width: int) -> tuple[float, float, float]:
    """Peak resident megabytes before and after one estimate, and its seconds."""
    # A child starts with its parent's peak, so the parent must not import these.
    import numpy as np
    import tensorflow as tf

    from tf_flowops import models

    tf.config.set_visible_devices([], "GPU")
    model = models.RAFT("small")
    first = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    before, start = peak_megabytes(), time.perf_counter()
    models.estimate(model, first, np.roll(first, 5, axis=1))
    return before, peak_megabytes(), time.perf_counter() - start


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6


def main() -> None:
    print(
        "| frames | peak MB | MB beyond start-up | bytes per pixel | seconds |\n" + "|---" * 5 + "|"
    )
    for height, width in SIZES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            before, peak, seconds = process.submit(measure, height, width).result()
        cells = (peak, peak - before, 1e6 * (peak - before) / (height * width), seconds)
        print(f"| {height}×{width} |", " | ".join(f"{cell:.0f}" for cell in cells), "|", flush=True)


if __name__ == "__main__":
    main()
