"""The same jobs with torchvision's RAFT-small, whose speed does not depend on its weights."""

import numpy as np
import torch
from torchvision.models.optical_flow import raft_small

from benchmarks.models import job


def raft(gpu: bool, row: str, compiled: bool) -> job.Measures:
    """The jobs on the frames of `row`: eager in float32, or compiled with CUDA graphs in half."""
    torch.set_grad_enabled(False)
    device = "cuda" if gpu else "cpu"
    network = raft_small().to(device).eval()
    count, height, width = job.ON_DEVICE[row]

    def flow(*frames: torch.Tensor) -> torch.Tensor:
        padding = (0, -width % 8, 0, -height % 8)
        padded = (torch.nn.functional.pad(2 * f - 1, padding, "replicate") for f in frames)
        with torch.autocast(device, torch.float16, enabled=compiled and gpu):
            return network(*padded)[-1][..., :height, :width].float()

    run = torch.compile(flow, mode="reduce-overhead") if compiled else flow

    def sent(frames: np.ndarray) -> torch.Tensor:
        tensor = torch.from_numpy(frames).to(device).permute(0, 3, 1, 2).contiguous()
        return tensor / 255 if frames.dtype == np.uint8 else tensor

    def from_arrays(frames: np.ndarray) -> float:
        return job.milliseconds(
            lambda: run(sent(frames[:1]), sent(frames[1:])).permute(0, 2, 3, 1).cpu().numpy()
        )

    clip = np.stack(list(job.footage((height, width), count + 1)))
    first, second = sent(clip[:-1]), sent(clip[1:])
    for _ in range(3):  # the third call records the CUDA graph
        run(first, second)
    torch.cuda.empty_cache()  # the others are still preparing
    wait = getattr(torch, device).synchronize
    measures = {row: lambda: job.milliseconds(lambda: run(first, second), wait) / count}
    if (count, height, width) == (1, *job.SINTEL):
        measures[job.ESTIMATE] = lambda: from_arrays(clip)
        measures[job.ESTIMATE_FLOATS] = lambda: from_arrays((clip / 255).astype(np.float32))
    if (height, width) == job.FULL_HD:
        measures[job.STREAM] = lambda: 1e3 / from_arrays(clip)
    return measures
