"""`tf-flowops train` and `tf-flowops evaluate`."""

import json
import shutil
import sys
from pathlib import Path

import keras
import numpy as np
import pytest

from tests.cli.test_commands import command, workspace  # noqa: F401
from tests.models.helpers import full_precision, shifted_pairs  # noqa: F401
from tests.support.harness import normal
from tests.training import own_network, tiny
from tf_flowops import data, io, models
from tf_flowops.cli import _train

pytestmark = pytest.mark.usefixtures("workspace")
SMALL = ["--batch-size", 1, "--size", 16, 16, "--no-xla", "--no-tensorboard"]


def train(*arguments):
    return command("train", "list", "pairs.txt", "-o", "run", *SMALL, *arguments)


def test_a_fine_tuned_run_keeps_its_start_and_its_frozen_norms(capsys):
    assert train("--init", "model.keras", "--steps", 1) == 0
    tiny.Tiny().save("other.keras")
    assert "started from model.keras, not from other.keras" in train("--init", "other.keras")
    assert "its network is a Tiny, not a RAFT" in train("--model", "raft-small")
    Path("run/last.keras").unlink()
    assert train("--steps", 2, "--validation", "list", "pairs.txt") == 0
    assert "run is at step 2 of 2" in capsys.readouterr().out
    before, after = models.load("model.keras"), models.load("run/best.keras")
    assert all(map(np.array_equal, before.norm.get_weights(), after.norm.get_weights()))
    assert not np.array_equal(before.head.kernel, after.head.kernel)
    assert after.norm.trainable


def test_a_module_makes_its_unregistered_classes_known(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    shutil.copy(own_network.__file__, "mine.py")
    known = keras.saving.get_custom_objects().copy()
    model = own_network.Subclassed()
    model(shifted_pairs(8, 8)[0])
    model.save("own.keras")
    scoring = ["evaluate", "list", "pairs.txt", "-m", "own.keras"]
    try:
        assert "needs the class Subclassed" in command(*scoring)
        assert "cannot import gone" in command(*scoring, "--import", "gone")
        assert command(*scoring, "--import", "mine.py") == 0
        assert "no class or function Gone" in train("--model", "mine:Gone")
    finally:
        sys.modules.pop("mine", None)
        keras.saving.get_custom_objects().clear()
        keras.saving.get_custom_objects().update(known)


def test_a_videos_held_out_frames_are_not_trained_on(monkeypatch):
    frames = [np.full((8, 8, 3), number, np.uint8) for number in range(26)]
    monkeypatch.setattr(data._readers, "read_video_pixels", lambda path: iter(frames))
    rest, held = (
        sorted(round(255 * float(first[0, 0, 0])) for ((first, _),) in part)
        for part in _train._video(Path("clip.avi"), 0, 64)
    )
    assert (rest, held) == ([0, *range(4, 21), 24], [2, 22])


def write_kitti(part, frames):
    for number, frame in enumerate(shifted_pairs(21, 24)[0]):
        io.write_image(f"kitti/{part}/{frames}/000000_1{number}.png", frame[0])
    return [io.read_image(f"kitti/{part}/{frames}/000000_1{number}.png") for number in (0, 1)]


@pytest.mark.parametrize(("frames", "outliers"), [("image_2", 0), ("colored_0", 1)])
def test_kitti_2012_counts_every_error_above_3_px(frames, outliers, capsys):
    write_kitti("training", frames)
    io.write_flow("kitti/training/flow_occ/000000_10.png", np.full((21, 24, 2), [104.0, 0]))
    model = tiny.Tiny()
    model.head.set_weights([0 * model.head.kernel, np.float32([100, 0])])
    model.save("model.keras")
    assert command("evaluate", "kitti", "kitti", "-m", "model.keras", "--json") == 0
    assert json.loads(capsys.readouterr().out)["regions"]["all"]["outliers"] == outliers


@keras.saving.register_keras_serializable(package="tests")
class Probe(models.FlowModel):
    """Its flow is (iterations, the padded height), plus the first frame's red."""

    iterations = 12

    def predictions(self, inputs, training=False):
        return [inputs[0][..., :1] + [float(self.iterations), float(inputs[0].shape[1])]]


@pytest.mark.filterwarnings("ignore:You are saving a model that has not yet been built")
@pytest.mark.parametrize(("frames", "name"), [("image_2", "flow/"), ("colored_0", "")])
def test_a_kitti_submission_in_the_raft_authors_protocol(frames, name, capsys):
    first, _ = write_kitti("testing", frames)
    Probe().save("probe.keras")
    arguments = ["kitti", "kitti", "-m", "probe.keras", "--protocol", "raft", "--submission", "out"]
    assert command("evaluate", *arguments) == 0
    assert "with 24 iterations" in capsys.readouterr().out
    flow, valid = io.read_flow(f"out/{name}000000_10.png")
    np.testing.assert_allclose(flow, first[..., :1] + [24, 24], atol=1 / 64)
    assert valid.all()
    assert "exists already" in command("evaluate", *arguments)


def test_a_sintel_submission_has_both_passes():
    for render in ("clean", "final"):
        for number in (1, 2):
            frame = normal(8, 8, 3, seed=number).clip(0, 1)
            io.write_image(f"sintel/test/{render}/cave/frame_000{number}.png", frame)
    arguments = ["evaluate", "sintel", "sintel", "-m", "model.keras"]
    assert "--submission" in command(*arguments, "--split", "test")
    assert command(*arguments, "--submission", "out") == 0
    written = sorted(map(str, Path("out").rglob("*.*")))
    assert written == [f"out/{render}/cave/frame_0001.flo" for render in ("clean", "final")]
