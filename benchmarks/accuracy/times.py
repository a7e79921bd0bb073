"""Times the shipped models on the GPU, or without one on the CPU, for the model card."""

import cv2
import skimage.data
import tensorflow as tf

from benchmarks import records
from benchmarks.method import Job, medians_in_turns
from benchmarks.models.job import SINTEL
from benchmarks.table import markdown
from tf_flowops import models

STORE = records.RESULTS / "presets.jsonl"
_PEER = "DIS"


def measure() -> None:
    """Replaces the stored times of this kind of device."""
    gpu = bool(tf.config.get_visible_devices("GPU"))
    frames = [cv2.resize(frame, SINTEL[::-1]) for frame in skimage.data.stereo_motorcycle()[:2]]
    jobs: dict[str, Job] = {
        f"`{name}`, {way}": (models.Estimator(name, xla=xla), frames)
        for name in models.TRAINED
        for way, xla in (("compiled", True), ("as a graph", False))
    }
    if not gpu:
        dis = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        jobs[_PEER] = dis.calc, [*(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in frames), None]
    for call, inputs in 2 * list(jobs.values()):
        call(*inputs)
    times = medians_in_turns(list(jobs.values()), 0.5 if gpu else 4)
    new = [
        records.record(None, "presets", name, gpu, ms=ms)
        for name, ms in zip(jobs, times, strict=True)
    ]
    kept = [each for each in records.read(STORE) if each.device != new[0].device]
    STORE.write_text("".join(f"{each.as_json()}\n" for each in kept + new), encoding="utf-8")


def table() -> str:
    stored = records.read(STORE)
    peer = next(each.figures["ms"] for each in stored if each.name == _PEER)
    lines: dict[str, dict[str, str]] = {}
    for each in sorted(stored, key=lambda each: each.device):
        line, ms = lines.setdefault(each.name, {"model": each.name}), each.figures["ms"]
        line[f"{each.machine}, ms"] = f"{ms:.3g}"
        line |= {"over DIS": f"{ms / peer:.1f}×"} if each.device == "CPU" else {}
    return markdown(list(lines.values()))


if __name__ == "__main__":
    measure()
