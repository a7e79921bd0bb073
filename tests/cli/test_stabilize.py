"""`stabilize`, with a model that knows how the test's frames move."""

import shutil
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
import tifffile

from benchmarks.clips import scenes
from tests.cli.test_clips import contents, run, write_lossless
from tests.cli.test_commands import names
from tests.support.media import SAMPLES, probe
from tf_flowops import io, models
from tf_flowops._jobs import stabilize
from tf_flowops.io.internal import read_pixels

SCENE = scenes.texture((96, 128))
PLACES = np.array([(0, 0), (4, -2), (-2, 2), (2, 4), (-4, -2), (2, 0)])


class Shifting:
    """A model that finds one whole shift for each pair."""

    def get_config(self):
        return {}

    def get_weights(self):
        return []

    def __call__(self, frames):
        def shift(first, second):
            if not (first.any() and second.any()):
                return np.random.default_rng(int(first.any())).uniform(-9, 9, 2)
            scores = cv2.matchTemplate(second, first[8:-8, 8:-8], cv2.TM_CCOEFF_NORMED)
            return np.subtract(cv2.minMaxLoc(scores)[3], 8)

        shifts = np.float32(list(map(shift, *map(np.array, frames))))
        return tf.zeros_like(frames[0][..., :2]) + shifts[:, None, None]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "work"))
    monkeypatch.setattr(models, "load", lambda _: Shifting())


def shaky(scene=SCENE):
    return np.array([scene[16 - y :, 16 - x :][:64, :96] for x, y in PLACES])


def write_folder(folder, frames):
    for number, frame in enumerate(frames):
        io.write_image(f"{folder}/{number}.png", frame)


def transforms():
    return np.genfromtxt("t.csv", delimiter=",", names=True)


def test_a_shaky_video_becomes_steady_and_shows_no_border(capsys):
    write_lossless("a.mkv", np.uint8(255 * shaky()))
    assert run("stabilize a.mkv -o x.tif --transforms t.csv --max-zoom 1.5") == 0
    frames = np.array(list(io.read_video("x.tif")))
    assert len(frames) == 6 and frames.mean(-1).min() > 0.1
    assert np.abs(np.diff(frames, axis=0)).mean() < 0.15 * np.abs(np.diff(shaky(), axis=0)).mean()
    np.testing.assert_allclose(transforms()[["m02", "m12"]].tolist(), PLACES, atol=1e-3)
    assert "Wrote x.tif, zoomed by 1.1" in capsys.readouterr().out


def test_the_sound_aspect_colours_and_times_stay():
    assert run("stabilize sound_bt709_wide.mp4 -o x.mp4 --end 0.2") == 0
    found = probe("x.mp4")
    assert (found.sound, found.tags, found.pixel_aspect) == (["aac"], (1, 1, 1, 1), Fraction(4, 3))
    assert run("stabilize variable_rate.webm -o x.mp4") == 0
    assert probe("x.mp4").times == pytest.approx(probe("variable_rate.webm").times, abs=1e-4)
    assert probe("x.mp4").seconds == pytest.approx(1.533, abs=1.1e-3)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
def test_a_lock_moves_every_channel_of_a_stack_and_keeps_its_numbers(dtype):
    stack = (
        (3000 * shaky()[..., :2] - 1000 * (dtype != "uint16")).astype(dtype).transpose(0, 3, 1, 2)
    )
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "TCYX", "finterval": 2.5})
    assert run("stabilize a.tif -o x.tif --lock --channel 1 --motion translation") == 0
    with tifffile.TiffFile("x.tif") as file:
        made, metadata = file.asarray(), file.imagej_metadata
    assert (made.dtype, made.shape, metadata["finterval"]) == (dtype, stack.shape, 2.5)
    np.testing.assert_allclose(made[..., 4:-4, 4:-4], stack[[0] * 6, :, 4:-4, 4:-4], atol=0.01)
    assert not made[1, ..., -4:].any()


@pytest.mark.parametrize("motion", ["homography --transforms t.csv", "dense"])
def test_a_black_frame_is_counted(motion, capsys):
    frames = np.uint16(65535 * np.concatenate([shaky(), shaky()[..., :1] ** 0], -1))
    frames[3, ..., :3] = 0
    write_folder("a", frames)
    assert run(f"stabilize a -o x --lock --motion {motion}") == 0
    assert "with 1 frame(s) that could not be fitted" in capsys.readouterr().out
    last = read_pixels(Path("x/000005.png"))
    np.testing.assert_allclose(last[:, :-2], frames[0, :, :-2], atol=1)
    assert not last[:, -2:].any()
    if motion != "dense":
        assert transforms()["fitted"].tolist() == [1, 1, 1, 0, 1, 1]
        assert transforms()["m02"] == pytest.approx([0, 4, -2, -2, -4, 2], abs=1e-3)


def test_a_black_frame_does_not_disturb_a_steady_pan(capsys):
    frames = np.array([SCENE[:64, 3 * number :][:, :96] for number in range(6)])
    frames[2] = 0
    write_folder("a", frames)
    assert run("stabilize a -o x") == 0
    assert "zoomed by 1.000, with 1 frame(s)" in capsys.readouterr().out


def test_each_shot_and_each_clip_starts_afresh(monkeypatch, capsys):
    monkeypatch.setattr(stabilize, "_TO_SMOOTH", 32 * 48)
    write_folder("a/one", [*shaky()[:3], *shaky(scenes.texture((96, 128), 1))[:3]])
    write_folder("a/two", shaky()[:2])
    assert run("stabilize a -o x --transforms t.csv") == 0
    assert len(names(Path("x"))) == 8 and "afresh at 1 scene cut" in capsys.readouterr().out
    assert transforms()["shot"].tolist() == [0, 0, 0, 1, 1, 1, 2, 2]
    assert transforms()["m02"] == pytest.approx([0, 4, -2, 0, 4, -2, 0, 4], abs=1e-3)


def test_a_folder_resumes_and_refuses_another_job():
    write_folder("a", shaky()[:3])
    assert run("stabilize a -o x") == 0
    whole, written = contents("x"), Path("x/000000.png").stat().st_mtime_ns
    Path("x/000001.png").unlink()
    assert run("stabilize a -o x") == 0
    assert "another --smooth" in run("stabilize a -o x --smooth 2")
    assert contents("x") == whole and Path("x/000000.png").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("phone_rate.mp4 -o x.mp4 --motion dense", "needs --lock"),
        ("phone_rate.mp4 -o x.mp4 --lock --motion dense --transforms t.csv", "no matrices"),
        ("phone_rate.mp4 -o x.mp4 --lock --smooth 2", "neither smooths"),
        ("phone_rate.mp4 -o x.mp4 --transforms hole.mp4", "must name a .csv"),
        ("phone_rate.mp4 -o phone_rate.mp4", "also an input"),
        ("phone_rate.mp4 -o x.png", "must be a folder, or end in"),
        ("hole.mp4 -o x.mp4 --transforms notes.csv", "damaged at"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(line, message):
    before = contents()
    assert message in run(f"stabilize {line}")
    assert contents() == before
