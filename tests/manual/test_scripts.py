"""The scripts in examples/, and the one that draws the manual's pictures."""

import re
import runpy
from pathlib import Path

import numpy as np

from tf_flowops import io

ROOT = Path(__file__).parents[2]


def test_every_example_is_run_here():
    tested = re.findall(r'"(examples/\w+\.py)"', Path(__file__).read_text())
    assert {ROOT / name for name in tested} == set(ROOT.glob("examples/*.py"))


def test_the_learned_splatting_metric_beats_averaging():
    example = runpy.run_path(str(ROOT / "examples/learn_splatting_metric.py"))
    before, after = example["main"]()
    assert after < 0.75 * before


def test_deformable_alignment_corrects_a_wrong_flow():
    before, after = runpy.run_path(str(ROOT / "examples/align_frames.py"))["main"]()
    assert after < 0.6 * before


def test_volumes_are_registered_without_labels():
    before, after = runpy.run_path(str(ROOT / "examples/register_volumes.py"))["main"](60)
    assert after < 0.85 * before


def test_the_example_refines_a_box(capsys):
    runpy.run_path(str(ROOT / "examples/refine_box.py"), run_name="__main__")
    before, after = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert before < 0.6 and after > 0.97


def test_the_pictures_show_what_the_ops_do_today():
    script = runpy.run_path(str(ROOT / "docs/pictures/draw.py"))
    for draw in script["PICTURES"]:
        committed = io.read_image(ROOT / f"docs/pictures/{draw.__name__}.png")
        drawn = np.asarray(script["strip"](draw()).convert("RGB")) / 255
        above_captions = slice(-script["CAPTION"])  # whose font is Pillow's own
        np.testing.assert_allclose(drawn[above_captions], committed[above_captions], atol=0.1)
