import numpy as np
import pytest

from tests.training.tiny import Flat
from tf_flowops import data


def parts_of(batch):
    """Each `Flat` is known by its flow."""
    return np.asarray(batch[1])[:, 0, 0, 0].astype(int)


def test_every_batch_holds_each_generators_share_by_largest_remainders():
    mixed = data.mix([Flat(0), Flat(1), Flat(2), Flat(3)], [60, 32, 8, 0])
    batches = [mixed.render((0, step), 12).example() for step in range(3)]
    assert all(np.bincount(parts_of(batch)).tolist() == [7, 4, 1] for batch in batches)
    frames = np.concatenate([batch[0][0] for batch in batches])
    assert len(np.unique(frames[:, 0, 0, 0])) == 36
    np.testing.assert_array_equal(next(iter(mixed.dataset(12, start=2)))[0][0], batches[2][0][0])


@pytest.mark.parametrize("batch_size", [1, 4])
def test_generators_take_turns_in_proportion_where_a_batch_cannot_hold_them_all(batch_size):
    mixed = data.mix([Flat(0), Flat(1), Flat(2)], [0.6, 0.32, 0.08])
    batches = [mixed.render((0, step), batch_size).example() for step in range(600)]
    assert all(len(np.unique(batch[0][0][:, 0, 0, 0])) == batch_size for batch in batches)
    shares = np.bincount(np.concatenate(list(map(parts_of, batches)))) / (600 * batch_size)
    assert shares == pytest.approx([0.6, 0.32, 0.08], abs=0.04)


def test_only_generators_that_differ_in_their_assets_alone_draw_alike():
    mixed = data.mix([Flat(0), Flat(1)])
    assert mixed.draws_like(data.mix([Flat(2), Flat(3)]).copied_to("/CPU:0"))
    assert not mixed.draws_like(data.mix([Flat(0), Flat(1)], [1, 2]))
    assert not mixed.draws_like(Flat(0))
    assert not Flat(0).draws_like(Flat(0, (8, 8)))


@pytest.mark.parametrize(
    ("sizes", "weights", "message"),
    [
        ([], None, "one or more sources"),
        ([8, 8], [1], r"2 source\(s\) and 1 weight"),
        ([8, 8], [1, -1], "at least 0"),
        ([8, 8], [0, 0], "not all 0"),
        ([8, 16], None, "one size"),
    ],
)
def test_mistakes_are_explained(sizes, weights, message):
    with pytest.raises(ValueError, match=message):
        data.mix([Flat(0, size) for size in sizes], weights)
