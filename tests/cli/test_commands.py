import json

import cv2
import numpy as np
import pytest

from tests.models.helpers import shifted_pairs
from tests.support.external import external
from tests.training import tiny
from tf_flowops import io, models, viz
from tf_flowops.cli import main


def command(*arguments):
    """0, or what the command says when it fails."""
    with pytest.raises(SystemExit) as stop:
        main(list(map(str, arguments)))
    return stop.value.code


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Holds model.keras, pairs.txt and its files, and three frames in clip/ and in clip.avi."""
    monkeypatch.chdir(tmp_path)
    tiny.Tiny().save("model.keras")
    tiny.write_pairs(tmp_path, count=2)
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (24, 20))
    for number in (1, 2, 10):
        frame = shifted_pairs(20, 24, seed=number)[0][0][0]
        io.write_image(f"clip/{number}.png", frame)
        video.write(np.uint8(255 * frame[..., ::-1]))
    video.release()
    return tmp_path


def flow_between(*paths, **options):
    return models.estimate(models.load("model.keras"), *map(io.read_image, paths), **options)


def names(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.mark.parametrize("xla", [[], ["--xla"]])
def test_estimate_writes_a_pairs_flow_and_picture(workspace, xla):
    arguments = ["0_a.png", "0_b.png", "-m", "model.keras", "-o", "out.flo", "-p", "out.png"]
    assert command("estimate", *arguments, *xla) == 0
    flow = flow_between("0_a.png", "0_b.png", xla=bool(xla))  # with which a GPU uses half precision
    np.testing.assert_allclose(io.read_flow("out.flo")[0], flow, atol=1e-5)
    np.testing.assert_allclose(io.read_image("out.png"), viz.flow_to_image(flow), atol=0.005)


def test_estimate_goes_through_a_folder_or_a_video(workspace):
    assert command("estimate", "clip", "-m", "model.keras", "-o", "a", "--format", "npy") == 0
    assert names(workspace / "a") == ["1.npy", "2.npy"]
    expected = flow_between("clip/2.png", "clip/10.png")
    np.testing.assert_allclose(io.read_flow("a/2.npy")[0], expected, atol=1e-5)
    assert command("estimate", "clip.avi", "-m", "model.keras", "-o", "b", "-p", "b") == 0
    assert names(workspace / "b") == ["000000.flo", "000000.png", "000001.flo", "000001.png"]


def test_interpolate_makes_one_frame_a_folder_or_a_video(workspace):
    pair = ["clip/1.png", "clip/2.png"]
    frames = [io.read_image(path)[None] for path in pair]
    timed = [(frame[0], [0.25]) for frame in frames]
    expected = next(next(models.Estimator("model.keras").interpolate(timed, cuts=False)).frames)
    options = ["-m", "model.keras", "--no-cuts"]  # the frames are unrelated
    assert command("interpolate", *pair, *options, "-o", "a.png", "--time", 0.25) == 0
    np.testing.assert_allclose(io.read_image("a.png"), expected, atol=0.005)

    assert command("interpolate", "clip", *options, "-o", "b", "--factor", 4) == 0
    assert len(names(workspace / "b")) == 9
    np.testing.assert_array_equal(io.read_image("b/000004.png"), frames[1][0])
    assert command("interpolate", *pair, *options, "-o", "d", "--factor", 4) == 0
    np.testing.assert_allclose(io.read_image("d/000001.png"), expected, atol=0.005)

    assert command("interpolate", "clip.avi", "-m", "model.keras", "-o", "c.mp4") == 0
    assert [frame.shape for frame in io.read_video("c.mp4")] == [(20, 24, 3)] * 6
    assert cv2.VideoCapture("c.mp4").get(cv2.CAP_PROP_FPS) == 20


def test_show_draws_flow_or_its_error(workspace, capsys):
    assert command("show", "1.flo") == 0
    assert "3.61 px" in capsys.readouterr().out
    expected = viz.flow_to_image(*io.read_flow("1.flo"))
    np.testing.assert_allclose(io.read_image("1.flo.png"), expected, atol=0.005)
    assert command("show", "1.flo", "--legend", "-o", "key.jpg") == 0
    assert io.read_image("key.jpg").shape == (20, 44, 3)
    io.write_flow("zero.flo", np.zeros((20, 24, 2)))
    assert command("show", "zero.flo", "--truth", "1.flo", "--legend") == 0
    assert "the mean error is 3.606 px" in capsys.readouterr().out


def test_evaluate_averages_by_pixel_and_by_image(workspace, capsys):
    io.write_flow("1.flo", np.full((20, 24, 2), 30.0), np.arange(480).reshape(20, 24) < 10)
    errors = []
    for number in (0, 1):
        true, valid = io.read_flow(f"{number}.flo")
        flow = flow_between(f"{number}_a.png", f"{number}_b.png")
        errors.append(np.linalg.norm(flow - true, axis=-1)[valid])
    assert command("evaluate", "list", "pairs.txt", "-m", "model.keras", "--json") == 0
    scores = json.loads(capsys.readouterr().out)["regions"]["all"]
    assert (scores["pairs"], scores["pixels"]) == (2, 490)
    assert scores["epe"] == pytest.approx(np.concatenate(errors).mean(), rel=1e-4)
    assert scores["epe_by_image"] == pytest.approx(np.mean([e.mean() for e in errors]), rel=1e-4)
    assert scores["within_5px"] == pytest.approx((np.concatenate(errors) < 5).mean())

    assert command("evaluate", "list", "pairs.txt", "-m", "model.keras", "--each") == 0
    summary, heading, *rows = capsys.readouterr().out.splitlines()
    assert summary.startswith("model.keras on 2 pairs")
    assert "EPE by pixel" in heading
    assert [row.split()[0] for row in rows] == ["0_a.png", "1_a.png", "all"]
    assert f"{scores['epe']:.3f}" in rows[-1]


@pytest.mark.parametrize(
    ("data_set", "folder", "regions"),
    [("sintel", "sintel", ["matched", "unmatched"]), ("kitti", "kitti2015", ["noc", "occ"])],
)
def test_evaluate_scores_the_benchmarks_regions(workspace, capsys, data_set, folder, regions):
    root = external(f"data/{folder}")
    assert command("evaluate", data_set, root, "-m", "model.keras", "--json") == 0
    scores = json.loads(capsys.readouterr().out)["regions"]
    assert list(scores) == ["all", *regions]
    assert scores[regions[0]]["pixels"] < scores["all"]["pixels"]


def test_evaluate_reproduces_the_authors_score(capsys):
    model = external("raft/raft-small.safetensors")
    assert command("evaluate", "chairs", external("data/flyingchairs"), "-m", model, "--json") == 0
    scores = json.loads(capsys.readouterr().out)["regions"]["all"]
    assert scores["epe"] == pytest.approx(1.791, abs=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("estimate 0_a.png 0_b.png", "nothing to write"),
        ("estimate 0_a.png -o out", "one image"),
        ("estimate 0_a.png gone.png -o out.flo", "gone.png"),
        ("estimate 0_a.png 0_b.png -o out.txt", "must end in .flo"),
        ("estimate 0_a.png 0_b.png -o 0_b.png", "also an input"),
        ("estimate 0_a.png 0_b.png -o out.png -p out.png", "written twice"),
        ("estimate 0_a.png 0_b.png -o out.flo -m gone", "gone is not a file"),
        ("estimate 0_a.png 0_b.png -o out.flo -m model.keras --iterations 3", "is for RAFT"),
        ("estimate clip -o out.flo", "needs two images"),
        ("estimate clip -p clip/pictures", "mixed with the frames"),
        ("estimate pairs.txt -o out", "not a video"),
        ("interpolate clip -o out.png", "holds one frame"),
        ("interpolate clip -o out.gif", "must be a folder, or end in"),
        ("interpolate clip -o out --time 0.3", "--time is for one frame"),
        ("interpolate clip.avi -o clip", "not empty"),
        ("interpolate clip.avi -o clip.avi", "also an input"),
        ("show 0_a.png", "not KITTI flow"),
        ("show 0.flo --max-magnitude 0", "must be positive"),
        ("evaluate sintel clip", "looked for training/clean"),
        ("evaluate kitti clip --render final", "kitti has no --render"),
        ("train chairs clip -o run", "looked for data/"),
        ("train frames -o run", "needs a path"),
        ("train -o run --model raft --init model.keras", "leave out --model"),
        ("train -o run --model model.keras", "A saved model goes after --init"),
        ("train -o run --steps 9 --length-minutes 1", "leave one out"),
        ("evaluate list pairs.txt --protocol raft", "is for sintel, kitti, chairs"),
        ("train -o run --steps 0", "steps must be between"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(workspace, line, message):
    before = {path: path.stat().st_mtime_ns for path in workspace.rglob("*")}
    said = command(*line.split())
    assert message in said
    assert "\n" not in said
    assert {path: path.stat().st_mtime_ns for path in workspace.rglob("*")} == before
