"""A folder with the files that the manual's examples name, and stand-ins for what is slow."""

import functools
import inspect
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.config import disable_op_determinism

from tests.models.helpers import shifted_pairs
from tests.support.harness import normal
from tests.training import tiny
from tf_flowops import _native, data, io, models
from tf_flowops.cli import _train
from tf_flowops.data._random import as_seed

(FIRST, SECOND), FLOW, _ = (np.squeeze(part) for part in shifted_pairs(20, 24))
SINTEL = "MPI-Sintel/training"
FRAMES = [
    ("a.png", "b.png"),
    ("left.png", "right.png"),
    ("kitti2015/training/image_3/000000_10.png", "kitti2015/training/image_3/000000_11.png"),
    ("frames/1.png", "frames/2.png"),
    ("my_clip/1.png", "my_clip/2.png"),
    ("my_photographs/1.jpg", "my_photographs/2.jpg"),
    (f"{SINTEL}/final/cave/frame_0001.png", f"{SINTEL}/final/cave/frame_0002.png"),
    ("kitti2015/training/image_2/000000_10.png", "kitti2015/training/image_2/000000_11.png"),
    ("kitti2015/testing/image_2/000000_10.png", "kitti2015/testing/image_2/000000_11.png"),
    *((f"FlyingChairs/data/{n}_img1.ppm", f"FlyingChairs/data/{n}_img2.ppm") for n in "12"),
]
FLOWS = [
    *("flow.flo", "true.flo", "estimate.flo", "000010_10.png"),
    f"{SINTEL}/flow/cave/frame_0001.flo",
    *(f"kitti2015/training/flow_{region}/000000_10.png" for region in ("occ", "noc")),
    *(f"FlyingChairs/data/{n}_flow.flo" for n in "12"),
]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames = [np.uint8(255 * frame) for frame in (FIRST, SECOND)]
    for names in FRAMES:
        for name, frame in zip(names, frames, strict=True):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(name, frame)
    for name in FLOWS:
        io.write_flow(name, FLOW)
    for name in ("clip.mp4", "my.mp4"):
        video = cv2.VideoWriter(name, cv2.VideoWriter_fourcc(*"mp4v"), 10, (24, 20))
        for frame in frames:
            video.write(frame)
        video.release()
    Path("kitti2015/training/disp_occ_0").mkdir()
    cv2.imwrite("kitti2015/training/disp_occ_0/000000_10.png", np.full((20, 24), 512, np.uint16))
    Path("pairs.txt").write_text("a.png b.png true.flo")
    Path("FlyingChairs/FlyingChairs_train_val.txt").write_text("1\n2\n")

    # On a GPU Keras would compile every model, which takes longer than all the rest.
    monkeypatch.setattr(_native, "supports_jit", lambda: False)
    monkeypatch.setattr(models, "load", _loading_the_default_once(models.load))
    monkeypatch.setattr(data.texture_bank, "__kwdefaults__", {"count": 4, "size": 16, "seed": 0})
    monkeypatch.setitem(data.Scenes.__init__.__kwdefaults__, "objects", 1)
    monkeypatch.setattr(data.Generator, "_compiled", _draw_uncompiled)
    yield
    disable_op_determinism()


def _draw_uncompiled(generator, seed, *options):
    return generator._draw(as_seed(seed), *options)


_shipped = functools.cache(models.load)


def _loading_the_default_once(load):
    return lambda name="default": _shipped() if name == "default" else load(name)


_RAFT_SIGNATURE = inspect.signature(models.RAFT.__init__)


@keras.saving.register_keras_serializable(package="tests")
class TinyRAFT(tiny.Tiny):
    def __init__(self, *arguments, **options):
        bound = _RAFT_SIGNATURE.bind(self, *arguments, **options)
        super().__init__(**bound.arguments.get("kwargs", {}))
        self._called = True  # as the real networks are, which `export` needs


@pytest.fixture
def tiny_networks(workspace, monkeypatch):
    """For pages that train or export. The real networks and renderer have their own tests."""
    monkeypatch.setattr(models, "RAFT", TinyRAFT)
    presets = {name: each._replace(network=TinyRAFT) for name, each in models.PRESETS.items()}
    monkeypatch.setattr(_train, "PRESETS", presets)
    monkeypatch.setitem(globals(), "_shipped", TinyRAFT)
    monkeypatch.setattr(data.Generator, "_compiled", _render_noise)


def _render_noise(scenes, seed, batch_size, *options):
    shapes = ([batch_size, *scenes.size, channels] for channels in (3, 3, 2, 2))
    return data.Rendered(*(tf.constant(np.abs(normal(*shape)).clip(0, 1)) for shape in shapes))
