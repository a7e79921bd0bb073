import numpy as np
import pytest
import tensorflow as tf

from tests.training.tiny import Flat
from tf_flowops import data, io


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


def numbered(first, count, valid=None):
    """A data set whose examples are known by their flow."""
    flows = np.arange(first, first + count, dtype=np.float32)[:, None, None, None] + np.zeros(
        (4, 4, 2), "f"
    )
    frames = np.zeros((count, 4, 4, 3), np.float32)
    return tf.data.Dataset.from_tensor_slices(
        ((frames, frames), flows, *([valid] if valid is not None else []))
    )


def numbers_of(examples, count):
    return [int(example[1][0, 0, 0]) for example in examples.take(count)]


def test_sources_of_every_kind_take_turns_by_their_shares_and_go_on_at_any_example(tmp_path):
    for number in range(3):
        io.write_image(tmp_path / "a.png", np.zeros((5, 6, 3)))
        io.write_flow(tmp_path / f"{number}.flo", np.full((5, 6, 2), 100.0 + number))
    reader = data.from_pairs(
        [(tmp_path / "a.png",) * 2 + (tmp_path / f"{n}.flo",) for n in range(3)]
    )
    inner = data.mix([numbered(0, 7), numbered(200, 1, np.full((1, 4, 4), 0.5, "f"))], [4, 1])
    mixed = data.mix([inner, reader, Flat(300, 8)], [5, 3, 2])
    assert mixed.element_spec[2].dtype == tf.float32
    seen = numbers_of(mixed, 40)
    assert np.bincount(np.array(seen[:20]) // 100).tolist() == [8, 6, 2, 4]
    assert [number for number in seen if number < 100][:9] == [*range(7), 0, 1]
    assert sorted(number for number in seen if number // 100 == 1) == sorted([100, 101, 102] * 4)

    stream = data.Stream(mixed)
    assert numbers_of(stream.dataset(tf.data.Dataset.counter(23), start=23), 17) == seen[23:]


def test_sources_that_do_not_go_together_are_named():
    unlabelled = numbered(0, 1).map(lambda frames, _: (frames,))
    assert len(data.mix([numbered(0, 1), unlabelled]).element_spec) == 1
    with pytest.raises(ValueError, match=r"source 2 has .*rank 4"):
        data.mix([numbered(0, 1), numbered(0, 1).batch(1)])
    with pytest.raises(ValueError, match="no examples"):
        data.mix([numbered(0, 1), numbered(0, 1).take(0)])
    with pytest.raises(ValueError, match=r"through data\.mix"):
        data.Stream([numbered(0, 1), Flat(0)])
