"""The same jobs with torchvision's RAFT-small, whose speed does not depend on its weights.

As a command, it takes two images and a flow file, or a clip and a flow video.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
import torch
from PIL import Image
from torchvision.models.optical_flow import raft_small
from torchvision.utils import flow_to_image
from tqdm import tqdm

from benchmarks.models import job

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Network = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def network(half: bool = False) -> Network:
    torch.set_grad_enabled(False)
    raft = raft_small().to(DEVICE).eval()

    def flow(*frames: torch.Tensor) -> torch.Tensor:
        height, width = frames[0].shape[2:]
        padding = (0, -width % 8, 0, -height % 8)
        padded = (torch.nn.functional.pad(2 * f - 1, padding, "replicate") for f in frames)
        with torch.autocast(DEVICE, torch.float16, enabled=half):
            return raft(*padded)[-1][..., :height, :width].float()

    return flow


def sent(frame: np.ndarray) -> torch.Tensor:
    tensor = torch.from_numpy(frame[None]).to(DEVICE).permute(0, 3, 1, 2).contiguous()
    return tensor / 255 if frame.dtype == np.uint8 else tensor


def fetched(tensor: torch.Tensor) -> np.ndarray:
    return tensor[0].permute(1, 2, 0).contiguous().cpu().numpy()


def streamed(run: Network, frames: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Each frame is sent once. One thread reads the next, and another fetches the last result."""
    frames = iter(frames)
    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as fetcher:
        first, coming, result = sent(next(frames)), reader.submit(next, frames, None), None
        while (frame := coming.result()) is not None:
            second, coming = sent(frame), reader.submit(next, frames, None)
            before, result = result, fetcher.submit(fetched, run(first, second))
            if before:
                yield before.result()
            first = second
        if result:
            yield result.result()


def library(clip: Path, calls: int, compiled: bool) -> job.Measures:
    """Eager in float32, or compiled with CUDA graphs in half precision."""
    run = torch.compile(network(half=True), mode="reduce-overhead") if compiled else network()
    frames = list(job.frames(clip, 2, job.SINTEL))
    floats, tensors = (
        [(frame / 255).astype(np.float32) for frame in frames],
        list(map(sent, frames)),
    )
    run(*tensors)
    slowest = job.slowest(lambda: fetched(run(*map(sent, frames))), 3 if compiled else calls)
    wait = getattr(torch, DEVICE).synchronize
    measures = {
        job.ESTIMATE: lambda: job.milliseconds(lambda: fetched(run(*map(sent, frames)))),
        job.ESTIMATE_FLOATS: lambda: job.milliseconds(lambda: fetched(run(*map(sent, floats)))),
    }
    if DEVICE == "cuda":
        measures[job.ON_DEVICE] = lambda: job.milliseconds(lambda: run(*tensors), wait)
    if not compiled:
        measures[job.SLOWEST] = lambda: slowest
        measures[job.STREAM] = lambda: job.rate(streamed(run, job.there_and_back(clip)))
    return measures


def to_video(source: str, target: str) -> None:
    run = network()
    with av.open(source) as clip, av.open(target, "w") as video, ThreadPoolExecutor(1) as writer:
        given = clip.streams.video[0]
        made = video.add_stream("libx264", given.average_rate, {"preset": "veryfast"})
        context = made.codec_context
        context.height, context.width = given.codec_context.height, given.codec_context.width
        given.codec_context.thread_type = context.thread_type = "AUTO"

        def write(picture: np.ndarray) -> None:
            video.mux(made.encode(av.VideoFrame.from_ndarray(picture)))

        frames = (frame.to_ndarray(format="rgb24") for frame in clip.decode(given))
        pictures = streamed(lambda *pair: flow_to_image(run(*pair)), frames)
        for written in [writer.submit(write, p) for p in tqdm(pictures, total=given.frames - 1)]:
            written.result()
        video.mux(made.encode())


if __name__ == "__main__":
    *sources, target = sys.argv[1:]
    if len(sources) == 1:
        to_video(sources[0], target)
    else:
        np.save(target, fetched(network()(*(sent(np.array(Image.open(s))) for s in sources))))
    print(f"Wrote {target}")
