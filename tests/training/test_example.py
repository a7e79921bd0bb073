import runpy
from pathlib import Path


def test_the_learned_splatting_metric_beats_averaging():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/learn_splatting_metric.py"))
    before, after = example["main"]()
    assert after < 0.75 * before
