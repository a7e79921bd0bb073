from dataclasses import replace

import pytest

from benchmarks import records, report, table
from benchmarks.sections import sections

STORED = records.read(report.STORE)


def row(name="op a", machine="one", **peers):
    figures = {
        "tensorflow": {
            "ours": {"ms": [1, 4], "mb": [10, 20]},
            "ours, XLA": {"ms": [0.5, 3], "mb": [1, 2]},
            "reference, graph": {"ms": [3, 40], "mb": [30, 400]},
            "reference, XLA": {"ms": [5, 8], "mb": [50, 80]},
        },
        "peers": {name: {"ms": ms, "mb": ms} for name, ms in peers.items()},
        **{"op": "op", "case": "a", "floor": [0.1, 0.3], "kernels": ["op/tiles"]},
    }
    return records.Record("float32", name, "GPU", machine, "2026-01-01", figures)


@pytest.mark.parametrize("name", report.PAGES)
def test_the_pages_show_the_stored_results(name):
    page = (report.ROOT / name).read_text()
    assert page == report.filled(page, sections(STORED)), "run python -m benchmarks.report"


def test_each_pass_has_its_own_fastest_rival_with_its_name_and_memory():
    (line,) = table.full([row(forward_only=[2, None], steady=[6, 9])])
    assert (line["gain"], line["TensorFlow's MB"]) == ("3× / 2×", "30 / 80")
    assert (line["fastest peer"], line["its time"]) == ("forward_only / steady", "2 / 9")


def test_a_separate_peer_counts_only_on_its_own_model_of_gpu():
    separate = table.measured_separately()
    name = "forward_warp frames: N8 384x512"
    assert list(table.peers(row(name, separate["machine"]))) == ["UnFlow†"]
    assert not table.peers(row(name, "another"))


def test_new_rows_replace_their_namesakes_and_other_machines():
    a, b, on_cpu = row("a"), row("b"), replace(row("a"), device="CPU")
    again, elsewhere = row("a", peer=[1, 2]), row("a", "two")
    assert report.merged([on_cpu, a, b], [again], False) == [on_cpu, again, b]
    assert report.merged([on_cpu, a, b], [again], True) == [on_cpu, again]
    assert report.merged([on_cpu, a, b], [elsewhere], False) == [on_cpu, elsewhere]
