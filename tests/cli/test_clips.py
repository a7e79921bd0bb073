"""`estimate` and `interpolate` on videos and folders, as they come and as they go wrong."""

import os
import shutil
import signal
import time
from fractions import Fraction
from pathlib import Path

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from tests.cli.test_commands import command, names
from tests.support.media import SAMPLES, encode, files_limited_to, listen, noise, probe
from tf_flowops import io, models, viz
from tf_flowops.io.internal import read_pixels

SHIPPED = models.load()


class Brightening:
    """A model whose flow is the change in grey levels, to the right. It counts its pairs."""

    def __init__(self):
        self.pairs, self.weight, self.spoil = 0, np.zeros(1), lambda flow: flow
        self.config = {"name": "first", "gain": 1}

    def get_config(self):
        return dict(self.config)

    def get_weights(self):
        return [self.weight]

    def __call__(self, frames, uncertainty=False):
        self.pairs += len(frames[0])
        change = 255 * tf.reduce_mean(frames[1] - frames[0], [1, 2, 3], keepdims=True)
        flow = self.spoil(tf.ones_like(frames[0][..., :1]) * change * [1, 0])
        return (flow, tf.abs(flow[..., 0]) / 2) if uncertainty else flow


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """Stands for every model but "shipped", in a folder that holds the samples."""
    monkeypatch.chdir(shutil.copytree(SAMPLES, tmp_path / "work"))
    model = Brightening()
    monkeypatch.setattr(models, "load", lambda name: SHIPPED if name == "shipped" else model)
    return model


def run(line):
    return command(*line.split())


def greys(levels, size=(16, 24)):
    return [np.full((*size, 3), level, np.uint8) for level in levels]


def write_clip(folder, levels):
    for number, frame in enumerate(greys(levels)):
        io.write_image(f"{folder}/{number}.png", frame)


def write_lossless(path, frames):
    encode(path, frames, "ffv1", pix_fmt="bgr0")


def levels(path):
    return [frame.mean() * 255 for frame in io.read_video(path)]


def speeds(folder):
    return [round(io.read_flow(path)[0][0, 0, 0]) for path in sorted(Path(folder).glob("*.flo"))]


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_interpolate_keeps_the_sound_aspect_colours_and_duration():
    assert run("interpolate sound_bt709_wide.mp4 -o x.mp4") == 0
    found = probe("x.mp4")
    assert (found.codec, found.sound, found.tags) == ("h264", ["aac"], (1, 1, 1, 1))
    assert (found.pixel_aspect, found.rate, len(found.times)) == (Fraction(4, 3), 60, 60)
    assert found.seconds == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["x.mp4", "x.webm"])
def test_interpolate_keeps_each_frame_of_a_variable_rate_at_its_time(name):
    assert run(f"interpolate variable_rate.webm -o {name}") == 0
    found = probe(name)
    assert found.times[::2] == pytest.approx(probe("variable_rate.webm").times, abs=1e-4)
    assert found.seconds == pytest.approx(1.533, abs=1.1e-3)


def test_interpolate_takes_any_frame_rate():
    assert run("interpolate phone_rate.mp4 -o x.mp4 --factor 4") == 0
    assert probe("x.mp4").times == pytest.approx(np.arange(16) / 119.493, abs=1e-4)


@pytest.mark.parametrize(
    ("options", "rate", "expected"),
    [
        ("--to-fps 25", 25, [0, 0.4, 0.8, 1.2, 1.6, 2, 2, 2]),
        ("--to-fps 25 --fps 5", 5, [0, 0.4, 0.8, 1.2, 1.6, 2, 2, 2]),
        ("--to-fps 8", 8, [0, 1.25, 2]),
        ("--fps 29.97", Fraction(30000, 1001), [0, 0.5, 1, 1.5, 2, 2]),
        ("--start 0.05", 20, [1, 1.5, 2, 2]),
        ("--end 0.2", 20, [0, 0.5, 1, 1]),
    ],
)
def test_interpolate_converts_the_rate(options, rate, expected):
    write_lossless("a.mkv", greys([100, 107, 114]))
    assert run(f"interpolate a.mkv -o x.mp4 --quality 100 {options}") == 0
    assert levels("x.mp4") == pytest.approx(100 + 7 * np.array(expected), abs=1.3)
    assert probe("x.mp4").times == pytest.approx(np.arange(len(expected)) / float(rate), abs=1e-4)


def test_slow_motion_stretches_the_sound():
    encode("a.mp4", greys([100] * 10), sound="aac")
    assert run("interpolate a.mp4 -o x.mp4 --factor 3 --fps 10") == 0
    *loud, pitch = listen("x.mp4")
    assert (loud, pitch) == (pytest.approx([1.5, 3], abs=0.12), pytest.approx(440, abs=3))
    assert probe("x.mp4").seconds == pytest.approx(3, abs=0.05)
    assert levels("x.mp4") == pytest.approx([100] * 30, abs=1.01)


def test_a_scene_cut_repeats_a_frame(capsys):
    assert run("interpolate scene_cut.mp4 -o x -m shipped") == 0
    frames = [read_pixels(Path("x", name)) for name in names(Path("x"))]
    repeated = [np.array_equal(frames[n], frames[n + 1]) for n in range(0, 14, 2)]
    assert repeated == [False, False, False, True, False, False, False]
    assert "1 scene cut" in capsys.readouterr().out


def test_animation_on_twos_gets_even_steps(capsys):
    assert run("interpolate on_twos.mkv -o x --drop-duplicates -m shipped") == 0
    frames = [io.read_image(f"x/{name}") for name in names(Path("x"))]
    moved = np.array([np.roll(frames[0], -shift, 1) for shift in range(24)])
    places = [np.abs(moved - frame)[:, :, :32].mean((1, 2, 3)).argmin() for frame in frames]
    assert places == [0, 2, 4, 6, 8, 10, 12, 14, 16, 16, 16]
    assert "replacing 2 duplicate" in capsys.readouterr().out


def test_a_long_hold_is_no_duplicate():
    write_lossless("a.mkv", greys([10, 10, 10, 16, 16, 16, 16, 16, 20, 20]))
    assert run("interpolate a.mkv -o x.tif --drop-duplicates --factor 1") == 0
    assert levels("x.tif") == pytest.approx([10, 12, 14, 16, 16, 16, 16, 16, 20, 20], abs=0.05)


def test_equal_frames_stay_equal(model):
    model.spoil = lambda flow: flow + 2
    board = np.kron(np.indices((6, 8)).sum(0) % 2, np.ones((4, 4))) > 0
    io.write_image("a.png", board)
    assert run("interpolate a.png a.png -o x.png") == 0
    np.testing.assert_array_equal(io.read_image("x.png"), io.read_image("a.png"))


def test_a_folder_keeps_16_bits_and_alpha():
    for number in (0, 1):
        io.write_image(f"a/{number}.png", np.full((8, 8, 4), 30001 + 20 * number, np.uint16))
    assert run("interpolate a -o x") == 0
    for number, level in enumerate([30001, 30011, 30021]):
        pixels = cv2.imread(f"x/00000{number}.png", cv2.IMREAD_UNCHANGED)
        np.testing.assert_allclose(pixels, np.full((8, 8, 4), level), atol=1)


def test_a_photograph_comes_upright():
    assert run("interpolate portrait.jpg portrait.jpg -o x.png") == 0
    assert io.read_image("x.png").shape == (96, 64, 3)


def test_a_full_disk_leaves_the_old_video():
    Path("old.mp4").write_bytes(b"good")
    before = contents()
    with files_limited_to(4096):
        said = run("interpolate sound_bt709_wide.mp4 -o old.mp4")
    assert "too large: 'old.mp4'" in said and contents() == before


def test_a_stack_is_a_clip():
    assert run("estimate stack_12_bit.tif -o x -m shipped") == 0
    assert names(Path("x")) == ["000000.flo", "000001.flo"]
    for path in Path("x").glob("*.flo"):
        np.testing.assert_allclose(np.median(io.read_flow(path)[0], (0, 1)), [-2, 0], atol=0.3)


@pytest.mark.parametrize(("name", "readable"), [("cut_off.mp4", 20), ("hole.mp4", 59)])
def test_damage_keeps_the_finished_pairs_and_can_be_skipped(model, capsys, name, readable):
    assert f"{name}: cut off or damaged at 0.6" in run(f"estimate {name} -o x")
    assert len(speeds("x")) == model.pairs >= 17
    assert run(f"estimate {name} -o x --skip-damaged") == 0
    assert len(speeds("x")) == model.pairs == readable - 1
    assert f"tf-flowops: {name}: cut off" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("steps", "rim"), [([1, 2, 6, 3], 6), ([0, 1, 0], 2), ([3, 200, 2], 3), ([4] * 30, 4)]
)
def test_a_flow_video_has_one_scale_with_a_floor_that_no_cut_sets(capsys, steps, rim):
    texture = noise(1, (16, 24))[0] // 6
    scenes = greys(np.cumsum([0, *steps]))
    write_lossless("a.mkv", [grey + texture[:: -1 if grey.max() > 199 else 1] for grey in scenes])
    assert run("estimate a.mkv -p x.mp4 --quality 100") == 0
    assert f"full colour is {rim} px" in capsys.readouterr().out
    expected = viz.flow_to_image(np.outer(steps, [1, 0])[None], max_magnitude=rim)[0]
    np.testing.assert_allclose([f[8, 8] for f in io.read_video("x.mp4")], expected, atol=0.02)
    assert probe("x.mp4").times == pytest.approx(np.arange(len(steps)) / 10)


def test_a_flow_video_may_show_the_frames_too():
    assert run("estimate sound_bt709_wide.mp4 -p x.mp4 --beside -o x --end 0.2") == 0
    found = probe("x.mp4")
    assert (found.size, found.sound, len(found.times)) == ((64, 192), ["aac"], len(speeds("x")))
    left = next(io.read_video("x.mp4"))[:, :96]
    assert abs(left - next(io.read_video("sound_bt709_wide.mp4"))).mean() < 0.02


@pytest.mark.parametrize(
    ("line", "files"),
    [
        (
            "a -o x --backward x --occlusion x --uncertainty x",
            ["x/0.flo", "x/0_backward.flo", "x/0_occlusion.png", "x/0_uncertainty.npy"],
        ),
        (
            "a/0.png a/1.png -o f.flo --backward b.npy --occlusion o.png --uncertainty u.npy",
            ["f.flo", "b.npy", "o.png", "u.npy"],
        ),
    ],
)
def test_estimate_writes_the_backward_flow_occlusion_and_uncertainty(model, line, files):
    model.spoil = lambda flow: flow + np.float32(np.arange(16) > 7)[:, None, None] * [3, 0]
    write_clip("a", [10, 14])
    assert run(f"estimate {line}") == 0
    assert [io.read_flow(name)[0][0, 0, 0] for name in files[:2]] == pytest.approx([4, -4], 1e-4)
    assert io.read_image(files[2])[:, 8, 0].tolist() == [0] * 8 + [1] * 8
    np.testing.assert_allclose(np.load(files[3])[:, 0], [2] * 8 + [3.5] * 8, 1e-4)


@pytest.mark.parametrize(
    ("frames", "options", "times"), [(65, "", 1), (64, "", 0), (65, "-m a", 0)]
)
def test_a_long_job_on_a_cpu_mentions_the_quick_model(monkeypatch, capsys, frames, options, times):
    monkeypatch.setitem(models.TRAINED, "quick", models.PRESETS["quick"])
    write_clip("a", range(frames))
    with tf.device("/CPU:0"):
        assert run(f"estimate a -o x {options}") == 0
    assert capsys.readouterr().err.count("--model quick") == times


def test_each_clip_of_a_folder_is_a_job_of_its_own_length(monkeypatch):
    write_clip("a/one", range(3))
    write_clip("a/two", range(5))
    totals, stream = [], models.Estimator.stream

    def noted(*arguments, total, **options):
        totals.append(total)
        return stream(*arguments, total=total, **options)

    monkeypatch.setattr(models.Estimator, "stream", noted)
    assert run("estimate a -o x") == 0 and totals == [2, 4]


def test_scale_keeps_the_frames_size():
    write_clip("a", [10, 14])
    assert run("estimate a -o x --scale 0.5") == 0
    assert speeds("x") == [8] and io.read_flow("x/0.flo")[1].shape == (16, 24)


@pytest.mark.parametrize("source", ["a", "a.mkv"])
@pytest.mark.parametrize(
    ("job", "needed"),  # in-between frames also need the flow of the pairs beside them
    [("estimate {} -o x -p x", 2), ("interpolate {} -o x --to-fps 50", 4)],
)
def test_the_same_command_makes_only_what_is_missing(model, source, job, needed):
    write_clip("a", [0, 1, 3, 6, 10, 15])
    write_lossless("a.mkv", greys([0, 1, 3, 6, 10, 15]))
    assert run(job.format(source)) == 0
    whole, once = contents("x"), model.pairs
    files = sorted(Path("x").glob("[!.]*"))
    files[1].unlink()
    files[-2].write_bytes(b"")
    assert run(job.format(source)) == 0
    assert contents("x") == whole and model.pairs - once == once * needed // 5


def test_another_job_is_refused_unless_it_overwrites(model):
    write_lossless("long.mkv", greys([0, 1, 2, 3]))
    write_lossless("short.mkv", greys([0, 5]))
    assert run("estimate long.mkv -o x") == 0
    Path("x/notes.txt").write_text("mine")
    before = contents()
    for line, differs in {
        "estimate short.mkv -o x": "source",
        "estimate long.mkv -o x --scale 0.5": "--scale",
        "estimate long.mkv -o x --start 0.1": "--start",
        "estimate long.mkv -o x --format npy": "choice of outputs",
        "interpolate long.mkv -o x": "command",
    }.items():
        assert f"a job with another {differs}" in run(line)
    model.config["name"] = "second"
    assert run("estimate long.mkv -o x") == 0
    model.config["gain"] = 2
    assert "another model's gain" in run("estimate long.mkv -o x")
    model.weight = np.ones(1)
    assert "another model" in run("estimate long.mkv -o x")
    model.spoil = lambda flow: flow * np.nan
    assert "NaN" in run("estimate short.mkv -o x --overwrite")
    assert contents() == before

    model.spoil = lambda flow: flow
    assert run("estimate short.mkv -o x --overwrite") == 0
    assert names(Path("x")) == ["000000.flo", "notes.txt"] and speeds("x") == [5]


def test_a_record_without_the_config_still_resumes(model):
    write_clip("a", [0, 1, 3])
    model.config = {}
    assert run("estimate a -o x") == 0
    Path("x/1.flo").unlink()
    model.config = {"gain": 1}
    assert run("estimate a -o x") == 0
    assert model.pairs == 3 and speeds("x") == [1, 2]


@pytest.mark.parametrize("pairs_before", [0, 1])
def test_of_two_commands_on_one_folder_one_is_refused(model, pairs_before):
    """The other one runs whole, before the first result of this one or after it."""
    write_clip("a", [0, 1, 3])
    write_clip("b", [0, 5, 11])
    said = []

    def meanwhile(flow):
        if model.pairs == pairs_before + 1:
            while pairs_before and not Path("x/0.flo").exists():
                time.sleep(0.01)
            said.append(run("estimate b -o x --overwrite"))
        return flow

    model.spoil = meanwhile
    said.append(run("estimate a -o x"))
    assert said[pairs_before] == 0 and "another command is writing" in said[1 - pairs_before]
    assert speeds("x") == [[5, 6], [1, 2]][pairs_before]


def test_overwriting_refuses_to_mix_frames_with_other_images():
    write_clip("a", [0, 1])
    io.write_image("x/000001.jpg", greys([9])[0])
    before = contents()
    assert "000001.jpg would mix" in run("interpolate a -o x --overwrite")
    assert contents() == before


def test_endlessly_deep_folders_are_refused():
    write_clip("a" + "/a" * 70, [0, 1])
    assert "more than 64 levels deep" in run("estimate a -o x")


def test_a_record_cannot_have_files_outside_its_folder_deleted():
    write_clip("a", [0, 1])
    Path("x").mkdir()
    Path("x/.tf-flowops.json").write_text('{"job": {}, "names": ["../notes"], "endings": [".csv"]}')
    assert run("estimate a -o x --overwrite") == 0
    assert Path("notes.csv").exists()


def test_linked_clips_and_other_formats_are_read():
    write_clip("a/one", [0, 1])
    Image.fromarray(greys([3])[0]).save("a/one/2.tif")
    write_clip("elsewhere", [50, 57])
    Path("a/two").symlink_to("../elsewhere")
    assert run("estimate a -o x -p x.webm") == 0
    assert (speeds("x/one"), speeds("x/two")) == ([1, 2], [7])
    assert probe("x.webm").times == pytest.approx(np.arange(3) / 24, abs=1e-3)
    assert run("interpolate a -o y") == 0
    assert len(names(Path("y"))) == 5 + 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("estimate shot/small -p shot", "it holds shot/0.png"),
        ("estimate shot/small -o shot/small", "it holds shot/small/0.flo"),
        ("estimate linked -p shot --overwrite", "shot/0.png is also an input"),
        ("estimate linked/0.png linked/1.png -p shot/0.png", "also an input"),
        ("estimate shot/small -o x -p x --format png", "written twice"),
        ("estimate shot/small -o x.mp4", "only --picture"),
        ("estimate shot/small -p x.gif", "names one file"),
        ("estimate shot/small -o notes.csv", "need a folder"),
        ("estimate shot/small -o x --start 1", "has no times"),
        ("estimate shot/small -o x --scale 0", "scale must be"),
        ("estimate notes.csv -o x", "not a video"),
        ("estimate phone_rate.mp4 -o x --start 5", "fewer than two frames from --start"),
        ("estimate sizes -o x", "sizes/1.png is 48x32, but sizes/0.png is 24x16"),
        ("estimate huge.png huge.png -o x.flo", "huge.png: past the limit"),
        ("estimate large.png large.png -o x.flo", "9000x9000 is outside the limits"),
        ("estimate hole.mp4 -p x.mp4", "damaged at 0.6"),
        ("interpolate hole.mp4 -o x.mp4", "damaged at 0.6"),
        ("interpolate phone_rate.mp4 -o x.mp4 --factor 3 --to-fps 60", "give one"),
        ("interpolate phone_rate.mp4 -o x.mp4 --factor 1", "makes no new frame"),
        ("interpolate phone_rate.mp4 -o link.mp4", "also an input"),
        ("show nan.npy --truth shot/small/0.flo", "no finite vector"),
    ],
)
def test_what_is_refused_changes_nothing(line, message):
    for folder in ("shot", "shot/small", "sizes"):
        write_clip(folder, [0, 1])
    io.write_image("sizes/1.png", noise(1)[0])
    io.write_flow("shot/small/0.flo", np.ones((16, 24, 2)))
    np.save("nan.npy", np.full((16, 24, 2), np.nan))
    Path("linked").mkdir()
    for name in ("0.png", "1.png"):
        Path("linked", name).symlink_to(f"../shot/{name}")
    Path("link.mp4").hardlink_to("phone_rate.mp4")
    for name, side in {"huge.png": 16000, "large.png": 9000}.items():
        if name in line:
            Image.new("1", (side, side)).save(name)
    before = contents()
    said = run(line)
    assert message in said and "\n" not in said
    assert contents() == before and not Path("x").exists()


def out_of_memory(flow):
    raise tf.errors.ResourceExhaustedError(None, None, "OOM\nwhen allocating")


@pytest.mark.parametrize("job", ["estimate a -o x", "interpolate a -o x.mp4"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda flow: flow * np.nan, "NaN"),
        (lambda flow: flow[:, ::2], "must return flow of shape"),
        (out_of_memory, "--scale"),
    ],
)
def test_a_failing_model_is_one_line(model, job, spoil, message):
    write_clip("a", [0, 1, 2])
    model.spoil = spoil
    said = run(job)
    assert message in said and "\n" not in said and not list(Path().glob("x*"))


def test_a_terminated_job_leaves_no_partial_file(model):
    def terminate(flow):
        if model.pairs == 40:
            os.kill(os.getpid(), signal.SIGTERM)
        return flow

    model.spoil, before = terminate, contents()
    assert run("interpolate sound_bt709_wide.mp4 -o x.mp4") == 128 + signal.SIGTERM
    assert contents() == before
