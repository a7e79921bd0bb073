import numpy as np
import tensorflow as tf

from benchmarks.clips.scenes import texture
from tf_flowops import clips, data, models
from tf_flowops.clips._blend import trained_blend
from tf_flowops.data._random import as_seed
from tf_flowops.training.blend._lessons import Lessons, loss


def test_the_shipped_blend_has_learned_its_lessons_and_every_weight_can(monkeypatch):
    monkeypatch.setattr(
        data.Generator, "_compiled", lambda self, seed, *rest: self._draw(as_seed(seed), *rest)
    )
    worlds = data.Worlds((48, 64), textures=texture((32, 32))[None], motion=2.0)
    inputs, truth = Lessons(worlds, models.load()).render(1, 12).example()
    assert 0 < np.mean(truth[..., 3] > 0.5) < 0.5  # the overlays
    untrained = clips.Blend()
    with tf.GradientTape() as tape:
        before = tf.reduce_mean(loss(truth, untrained(inputs)))
    assert all(np.any(each) for each in tape.gradient(before, untrained.trainable_weights))
    assert np.mean(loss(truth, trained_blend("/CPU:0", False)(inputs))) < 0.95 * before
