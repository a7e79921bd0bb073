import pytest
import tensorflow as tf

from benchmarks import floor, main_rows, table
from benchmarks.row import Row, twins
from benchmarks.rows import prroi_pool, warp
from benchmarks.trial import Settings, Trial, all_rows
from tests.support.harness import assert_close


@pytest.mark.parametrize("gpu", [False, True])
def test_rows_have_names_of_their_own_and_the_short_table_finds_each(gpu):
    names = [row.name for row in all_rows(Settings(gpu))]
    assert len(set(names)) == len(names)
    labels = [label for label in map(main_rows.label, names) if label]
    assert sorted(labels) == sorted(set(main_rows.MAIN_ROWS.values()))


def test_separate_peers_name_rows_that_exist():
    names = {row.name for row in all_rows(Settings(gpu=True))}
    assert set(table.measured_separately()["rows"]) <= names


@pytest.mark.parametrize("module", [prroi_pool, warp], ids=lambda module: module.__name__)
def test_a_baseline_of_the_benchmarks_own_computes_the_op(module):
    row = next(row for row in module.rows(gpu=False) if row.case.startswith("odd"))
    tf.random.set_seed(0)
    inputs = row.inputs()
    assert len(row.baselines) == 2
    for baseline in row.baselines.values():
        assert_close(baseline(*inputs), row.function(*inputs), 1e-4)


def test_a_row_is_timed_beside_its_baselines(device, monkeypatch):
    monkeypatch.setattr(floor, "_cpu_operations_per_ms", lambda: 1e8)
    settings = Settings(device == "gpu", every_graph=True)
    row = Row("downsample", "", lambda: [tf.ones([1, 8, 8, 3])], *twins("downsample", scale=2))
    result = Trial(row, settings).time()
    assert set(result.timings) == {"ours", "ours, XLA", "reference, graph", "reference, XLA"}
    assert all(timing.milliseconds > 0 for both in result.timings.values() for timing in both)
