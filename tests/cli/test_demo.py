import re
import sys

import pytest

from tf_flowops import io
from tf_flowops.cli import main
from tf_flowops_launcher import upkeep


def test_a_short_demo_learns_and_draws(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["demo", "--steps", "80"])
    shipped, learned = re.findall(r"error ([\d.]+) px \(zero flow: 34.34", capsys.readouterr().out)
    assert float(shipped) < 1.87  # the authors' RAFT-small
    assert float(learned) < 14.79  # the best constant flow
    assert io.read_image("tf-flowops-demo.png").shape == (1088, 2223, 3)


def test_a_missing_extra_is_one_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage.data", None)
    with pytest.raises(SystemExit, match=r"^tf-flowops: the demo needs .*'tools' extra.*$"):
        main(["demo"])


def test_info_names_the_target_and_the_cache(capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        upkeep.app(["info"])
    facts = r"(?s)SIMD target +(baseline|avx2|avx512)\nCUDA kernels +(sm_|none: \w).*Cache +/"
    assert re.search(facts, capsys.readouterr().out)
