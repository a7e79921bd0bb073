import numpy as np
import pytest
import tensorflow as tf

from tf_flowops import backward_warp, data, geometry

SAME_COLOURS = {"colour": 0, "erase": 0}
PLAIN = {"zoom": (1, 1), "stretch": 1, "rotation": 0, "flip": (0, 0), "relative": 0, **SAME_COLOURS}


def example(height=60, width=80):
    """Frames whose colour is the place that a point has in the second, so any slip shows."""
    grid = np.dstack(np.meshgrid(np.arange(width), np.arange(height))).astype(np.float32)
    flow = np.float32([3, -2]) + grid[..., ::-1] * np.float32([0.04, 0.03])
    frames = [np.dstack([xy, xy[..., :1]]) / 200 + 0.25 for xy in (grid + flow, grid)]
    return tuple(frames), flow, np.ones((height, width), bool)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {**PLAIN, "flip": (1, 0)},
        {**PLAIN, "flip": (0, 1)},
        {"zoom": (0.3, 3), "stretch": 1.5, "rotation": 180, "relative": 0.15, "flip": (0.5, 0.5)},
    ],
)
def test_warping_by_the_new_flow_reconstructs_the_first_frame(options):
    augmentation = data.Augmentation((32, 40), **{**options, **SAME_COLOURS})
    for seed in range(6):
        (first, second), flow, valid = augmentation(example(), seed)
        assert first.shape == (32, 40, 3) and np.all(valid)
        # Beyond its edge the second frame was repeated, and no longer shows a point's place.
        place = (first[..., :2] - 0.25) * 200
        checked = geometry.in_frame(flow) & np.all((place > 4) & (place < (75, 55)), axis=-1)
        assert np.mean(checked) > 0.2
        error = backward_warp(second[None], flow[None])[0] - first
        assert np.abs(error[checked]).max() * 200 < 0.01


@pytest.mark.parametrize("size", [(60, 80), (31, 40)])
def test_a_plain_crop_copies_pixels(size):
    (frame, _), flow, _ = original = example()
    (first, _), cropped, _ = data.Augmentation(size, **PLAIN)(original, 1)
    top, left = np.argwhere(np.abs(frame - first[0, 0].numpy()).max(axis=-1) < 1e-6)[0]
    window = np.s_[top : top + size[0], left : left + size[1]]
    np.testing.assert_allclose(first, frame[window], atol=1e-6)
    np.testing.assert_allclose(cropped, flow[window], atol=1e-4)


@pytest.mark.parametrize("zoom", [0.6, 1.7])
def test_sparse_labels_keep_their_values_and_their_density(zoom):
    frames, flow, valid = example()
    valid[:, ::2] = np.random.default_rng(0).random((60, 40)) < 0.3
    valid[:, 1::2] = False
    flow = np.where(valid[..., None], np.float32([4, 2]), np.nan)
    augmentation = data.Augmentation((30, 40), **{**PLAIN, "zoom": (zoom, zoom)})
    _, flow, known = augmentation((frames, flow, valid), 0)
    np.testing.assert_allclose(flow, known.numpy()[..., None] * [4 * zoom, 2 * zoom], atol=1e-4)
    assert np.mean(known) == pytest.approx(0.15, abs=0.04)


def test_only_labelled_frames_are_recoloured_apart_or_erased():
    frame, flow = example()[0][0], np.zeros((60, 80, 2), np.float32)
    for options in ({"colour": 0.4, "asymmetric": 1}, {"erase": 1}):
        augmentation = data.Augmentation((60, 80), **{**PLAIN, **options})
        ((first, second),) = augmentation(((frame, frame),), 0)
        np.testing.assert_array_equal(first, second)
        (first, second), *_ = augmentation(((frame, frame), flow, None), 0)
        assert np.abs(first - second).max() > 0.01


def test_a_dataset_of_mixed_sizes_batches_and_changes_repeatably_on_every_pass():
    frame, flow = tf.TensorSpec([None, None, 3]), tf.TensorSpec([None, None, 2])
    dataset = tf.data.Dataset.from_generator(
        lambda: (example(*size) for size in [(60, 80), (10, 12)]),
        output_signature=((frame, frame), flow, tf.TensorSpec([None, None], tf.bool)),
    )
    once, again = (data.augment(dataset, (24, 32), seed=5).batch(2) for _ in range(2))
    assert once.element_spec[1].shape.as_list() == [None, 24, 32, 2]
    (_, first_pass, valid), (_, second_pass, _), (_, repeat, _) = *once, *once, *again
    assert np.all(valid) and np.abs(first_pass - second_pass).max() > 0.1
    np.testing.assert_array_equal(first_pass, repeat)


def test_mistakes_are_explained():
    with pytest.raises(ValueError, match="augment before batching"):
        data.augment(tf.data.Dataset.from_tensors(example()).batch(1), (8, 8))
    with pytest.raises(ValueError, match="size must be"):
        data.Augmentation(64)
    with pytest.raises(ValueError, match="zoom must be"):
        data.Augmentation((8, 8), zoom=(2, 1))


def test_frames_of_0_to_255_are_refused():
    example = ((np.full((8, 8, 3), 200, np.float32),) * 2,)
    with pytest.raises(ValueError, match="divide 8-bit values by 255"):
        data.Augmentation((4, 4))(example, 0)
    with pytest.raises(tf.errors.InvalidArgumentError, match="divide 8-bit values by 255"):
        list(data.augment(tf.data.Dataset.from_tensors(example), (4, 4)))
