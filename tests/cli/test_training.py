"""`tf-flowops train` and `tf-flowops evaluate`."""

import json
import shutil
import sys
from pathlib import Path

import cv2
import keras
import numpy as np
import pytest

from tests.cli.test_commands import command, workspace  # noqa: F401
from tests.models.helpers import shifted_pairs
from tests.support.harness import normal
from tests.training import own_network, tiny
from tf_flowops import data, io, models
from tf_flowops.cli import _sources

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
        for part in _sources._video(Path("clip.avi"), 0, 64)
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


def test_a_run_from_a_preset_keeps_its_network_when_the_preset_changes(monkeypatch):
    shipped, load = [tiny.Tiny()], models.load

    def load_shipped(name):
        models.origins[shipped[0]] = "default"
        return shipped[0] if name == "default" else load(name)

    monkeypatch.setattr(models, "load", load_shipped)
    assert train("--init", "default", "--steps", 1) == 0
    shipped[0] = own_network.functional()
    assert train("--init", "default", "--steps", 2) == 0
    assert isinstance(load("run/last.keras"), tiny.Tiny)


def write_stereo(folder, labels, disparity):
    for name, frame in zip(("im0.png", "im1.png"), shifted_pairs(20, 24)[0], strict=True):
        io.write_image(f"{folder}/{name}", frame[0])
    io.write_disparity(f"{labels}/disp0GT.pfm", disparity)
    io.write_image(f"{labels}/mask0nocc.png", np.uint8([[128] * 6 + [255] * 18] * 20))


def test_data_sets_are_mixed_by_their_shares(monkeypatch):
    write_stereo("eth/a", "eth/a", np.ones((20, 24)))
    mixed, mix = [], data.mix
    monkeypatch.setattr(data, "mix", lambda *given: mixed.append(given) or mix(*given))
    assert (
        train(
            "--init", "model.keras", "--steps", 1, "--mix", "0.25:eth3d/training:eth", "--ema", 0.9
        )
        == 0
    )
    ((sources, shares),) = mixed
    assert ([source[0].stereo for source in sources], shares) == ([False, True], [0.75, 0.25])
    for wrong, message in {
        "eth3d:eth": "--mix takes SHARE",
        "0.5:eth3d": "needs a path",
        "0.5:eth3d/final:eth": "has no --render",
        "0.5:frames:eth": "needs --unsupervised",
    }.items():
        assert message in train("--init", "model.keras", "--mix", wrong)
    assert "must leave some for list" in train(*["--mix", "0.5:generated"] * 2)


def stereo_scores(capsys, *arguments):
    """Of a model that finds a disparity of 10 everywhere, and some vertical flow."""
    model = tiny.Tiny()
    model.head.set_weights([0 * model.head.kernel, np.float32([-10, 7])])
    model.save("model.keras")
    assert command("evaluate", *arguments, "-m", "model.keras") == 0
    assert "> 2 px" in capsys.readouterr().out
    assert command("evaluate", *arguments, "-m", "model.keras", "--json") == 0
    return json.loads(capsys.readouterr().out)["regions"]


@pytest.mark.parametrize(
    ("name", "views", "labels"),
    [
        ("middlebury-stereo", "trainingH", "trainingH"),
        ("eth3d", "two_view_training", "two_view_training_gt"),
    ],
)
def test_bad_pixels_are_averaged_over_the_pairs(name, views, labels, capsys):
    near, few = np.full((20, 24), 10.0), np.full((20, 24), np.inf)
    near[:, :6], near[:, 6:12], few[0, 20] = 13, 11, 20
    for scene, disparity in (("near", near), ("few", few)):
        write_stereo(f"set/{views}/{scene}", f"set/{labels}/{scene}", disparity)
    scores = stereo_scores(capsys, name, "set")
    bad = [scores["all"][f"bad_{pixels}px"] for pixels in (0.5, 1, 2, 4)]
    assert bad == pytest.approx([0.75, 0.625, 0.625, 0.5])
    assert (scores["nonocc"]["pixels"], scores["nonocc"]["bad_2px"]) == (361, 0.5)
    assert scores["all"]["epe_by_image"] == pytest.approx(5.5)


@pytest.mark.parametrize(
    "folders",
    [
        ("image_2", "image_3", "disp_occ_0", "disp_noc_0"),
        ("colored_0", "colored_1", "disp_occ", "disp_noc"),
    ],
)
def test_kittis_disparity_is_read_in_both_years(folders, capsys):
    disparity = np.uint16([[0, 10 * 256 + 64, 14 * 256, 10 * 256]] * 8)
    pictures = [np.zeros((8, 4, 3), np.uint8)] * 2 + [disparity, disparity * (disparity < 3000)]
    for folder, picture in zip(folders, pictures, strict=True):
        Path(f"kitti/training/{folder}").mkdir(parents=True)
        cv2.imwrite(f"kitti/training/{folder}/000000_10.png", picture)
    scores = stereo_scores(capsys, "kitti-stereo", "kitti")
    assert (scores["occ"]["outliers"], scores["noc"]["epe"]) == pytest.approx((1 / 3, 0.125))


def test_the_disparity_is_minus_the_horizontal_flow():
    write_stereo("scene", "scene", np.ones((20, 24)))
    views = ["scene/im0.png", "scene/im1.png", "-m", "model.keras"]
    assert command("estimate", *views, "--disparity", "d.pfm") == 0
    flow = models.estimate(models.load("model.keras"), *map(io.read_image, views[:2]))
    np.testing.assert_allclose(io.read_pfm("d.pfm"), -flow[..., :1], atol=1e-5)
    assert "must end in .pfm" in command("estimate", *views, "--disparity", "d.png")
