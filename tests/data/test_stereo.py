import numpy as np
import pytest
import tensorflow as tf

from tf_flowops import backward_warp, data, io, training
from tf_flowops.training._batches import Batches


def write_scene(folder, truth="disp0GT.pfm"):
    """A smooth picture, which the right view shows 4 px further left."""
    y, x = np.indices((40, 64))
    picture = np.dstack([0.5 + 0.4 * np.sin(x / 5 + y / 7)] * 3)
    io.write_image(folder / "im0.png", picture[:, :60])
    io.write_image(folder / "im1.png", picture[:, 4:])
    io.write_disparity(folder / truth, np.full((40, 60), 4.0))


def test_stereo_pairs_are_augmented_with_aligned_rows_and_their_sign(tmp_path):
    write_scene(tmp_path / "Piano-perfect", "disp0.pfm")
    reader, options = data.middlebury_stereo(tmp_path), {"colour": 0, "erase": 0}
    recipe = training.Recipe(batch_size=20, size=(24, 32), augmentation=options)
    batches = [
        next(Batches(data.mix([reader] * 2), recipe, tf.distribute.get_strategy()).starting_at(0)),
        next(iter(data.augment(reader, (24, 32), **options).repeat().batch(20))),
    ]
    for (left, right), flow, _ in batches:
        assert not np.any(flow[..., 1])
        assert np.max(flow[..., 0]) < -2 and np.std(flow[..., 0]) > 0.2
        assert np.abs(backward_warp(right, flow) - left)[:, :, 8:].max() < 0.02


def test_a_disparity_map_keeps_its_rows_and_its_unknown_pixels(tmp_path):
    io.write_disparity(tmp_path / "d.pfm", [[1.5, np.inf], [0, 300]])
    disparity, valid = io.read_disparity(tmp_path / "d.pfm")
    assert (disparity.tolist(), valid.tolist()) == ([[1.5, 0], [0, 300]], [[1, 0], [1, 1]])


def test_what_is_no_disparity_or_is_ambiguous_is_refused(tmp_path):
    for resolution in "HQ":
        write_scene(tmp_path / f"training{resolution}" / "Piano")
    with pytest.raises(ValueError, match=r"several resolutions.*trainingH.*trainingQ"):
        data.middlebury_stereo(tmp_path)
    assert len(data.layouts.middlebury_stereo(tmp_path / "trainingQ")) == 1
    io.write_flow(tmp_path / "flow.pfm", np.zeros((2, 2, 2)))
    io.write_image(tmp_path / "grey.png", np.zeros((2, 2), np.uint8))
    for name, message in (("flow.pfm", "3 channels"), ("grey.png", "unknown scale")):
        with pytest.raises(io.FileFormatError, match=message):
            io.read_disparity(tmp_path / name)
