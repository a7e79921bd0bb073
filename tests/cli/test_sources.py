"""`estimate` and `interpolate` on what cameras and microscopes write."""

import lzma
from pathlib import Path

import numpy as np
import pytest
import skimage.data
import tifffile
from PIL import Image

from tests.cli.test_clips import greys, model, run, speeds  # noqa: F401
from tests.support.media import encode, probe
from tf_flowops import io
from tf_flowops.io.internal import read_pixels


@pytest.mark.parametrize(
    ("source", "seconds"), [("a.dv --fps 25", 0.24), ("clock_jump.ts", 0.64), ("channels.ts", 0.64)]
)
def test_tapes_and_broadcasts_have_their_true_length(source, seconds):
    Path("a.dv").write_bytes(lzma.decompress(Path("tape.dv.xz").read_bytes()))
    run(f"interpolate {source} -o out.mp4 --no-cuts")
    assert probe("out.mp4").seconds == pytest.approx(seconds, abs=0.02)


def test_a_videos_alpha_reaches_a_folder():
    run("interpolate alpha.webm -o out")
    given, made = (read_pixels(Path(f"out/00000{number}.png")) for number in range(2))
    assert given.shape == made.shape == (48, 64, 4) and made[..., 3].min() < 200


@pytest.mark.parametrize(
    ("name", "times"), [("a.mkv", range(600, 620)), ("a.ts", [*range(10), *range(9000, 9010)])]
)
def test_the_colour_scale_does_not_depend_on_the_clock(capsys, name, times):
    frames, scales = greys(range(0, 200, 10)), []
    for stamps in (None, times):
        encode(name, frames, times=stamps)
        run(f"estimate {name} --picture out.mp4")
        scales.append(capsys.readouterr().out)
    assert scales[0] == scales[1] and "is 2 px" not in scales[0]


def test_a_gpu_chooses_the_same_colour_scale(capsys, monkeypatch):
    encode("a.mkv", greys([0, 5, 10, 15, 20, 60, 65, 70]))
    scales = []
    for capability in (None, (6, 0)):
        monkeypatch.setattr("tf_flowops._engine.devices._capability", lambda _, c=capability: c)
        run("estimate a.mkv --picture out.mp4")
        scales.append(capsys.readouterr().out)
    assert scales[0] == scales[1] and "is 2 px" not in scales[0]


def test_the_colour_scale_of_large_frames_is_in_their_own_pixels(capsys):
    picture = np.asarray(Image.fromarray(skimage.data.coffee()).resize((900, 600)))
    for number in range(2):
        io.write_image(f"pan/{number}.png", picture[9 * number :, 12 * number :][:451, :701])
    run("estimate pan --picture out.mp4 --model shipped")
    assert float(capsys.readouterr().out.split()[-2]) == pytest.approx(15, abs=0.5)


def test_an_animation_gives_flow_for_a_compositor():
    first, *others = map(Image.fromarray, greys([0, 10, 30]))
    first.save("a.webp", save_all=True, append_images=others, lossless=True)
    run("estimate a.webp -o out --format exr")
    assert io.read_flow("out/000001.exr")[0][0, 0].round().tolist() == [20, 0]


def test_a_data_set_with_a_file_for_each_moment_is_a_folder():
    run("estimate ome -o out")
    assert len(speeds("out")) == 2
    run("estimate untagged.tif untagged.tif -o a.flo")
    assert not io.read_flow("a.flo")[0].any()


def test_a_hyperstack_needs_a_choice_which_its_folder_records():
    stack = np.zeros((3, 2, 2, 16, 24), np.uint8)
    stack[:, 1, 0] = np.reshape([0, 10, 30], (3, 1, 1))
    tifffile.imwrite("a.tif", stack, imagej=True)
    for line, message in [("a.tif --plane 1", "--channel"), ("stains.tif", "hold no time")]:
        assert message in run(f"estimate {line} -o out")
    run("estimate a.tif --plane 1 --channel 0 -o out")
    assert speeds("out") == [10, 20]
    assert "another --channel" in run("estimate a.tif --plane 1 --channel 1 -o out")
    io.write_video("rgb.tif", greys([0, 10]))
    run("estimate rgb.tif --channel 1 -o green")
    assert "another --channel" in run("estimate rgb.tif -o green")


def test_floats_have_one_scale_in_a_folder_and_come_back_in_a_stack():
    numbers = np.float32([-100, 100, 410])[:, None, None] * np.ones((16, 24), np.float32)
    Path("frames").mkdir()
    for number, frame in enumerate(numbers):
        tifffile.imwrite(f"frames/{number}.tif", frame)
    run("estimate frames -o out")
    assert speeds("out") == [100, 155]
    io.write_video("a.tif", numbers)
    run("interpolate a.tif -o b.tif --no-cuts")
    written = tifffile.imread("b.tif")
    assert (written.shape, written.dtype) == ((5, 16, 24), np.float32)
    np.testing.assert_allclose(written[::2], numbers, atol=0.01)
