"""Every kind of model is read in the same way."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tf_flowops import losses, models
from tf_flowops._contract import Adapter, Offers, offers

FRAMES = list(tf.random.stateless_uniform([2, 1, 8, 12, 3], [0, 0]))


class Own(models.FlowModel):
    """Follows `FlowModel`'s docstring, with a last flow of half the size."""

    def encode(self, frames):
        return [frames[:, ::2, ::2]]

    def match(self, first, second, size, uncertainty=False):
        flow = (first[0] - 2 * second[0])[..., :2]
        return [losses.Prediction(flow, 3 * flow) if uncertainty else flow]

    def predictions(self, inputs, training=False, uncertainty=False):
        return self.match(*map(self.encode, inputs), None, uncertainty)


class Doubled(Own):
    def call(self, inputs):
        return 2 * super().call(inputs)


class MatchWithoutUncertainty(Own):
    def match(self, first, second, size):
        return super().match(first, second, size)

    def predictions(self, inputs, training=False, uncertainty=False):
        return Own.match(self, *map(self.encode, inputs), None, uncertainty)


def test_what_each_kind_offers():
    named_layer = keras.Sequential()
    named_layer.predictions = keras.layers.Identity()
    assert offers(Own()) == Offers(True, True, True, True, False)
    assert offers(Doubled()) == Offers(True, True, True, False, False)
    assert offers(lambda frames, uncertainty: 0) == Offers(False, False, True, False, False)
    assert not any(offers(named_layer))


@pytest.mark.parametrize("make", [Own, Doubled, MatchWithoutUncertainty])
def test_every_way_gives_the_flow_of_the_call_and_the_uncertainty_of_training(make):
    model = make()
    adapter = Adapter(model, uncertainty=True)
    coarse = adapter.predictions(FRAMES)[-1].uncertainty
    expected = tf.image.resize(coarse[..., None], [8, 12])[..., 0]
    for result in adapter(FRAMES), adapter.match(*map(adapter.encode, FRAMES), (8, 12)):
        np.testing.assert_allclose(result.flow, model(FRAMES), atol=1e-6)
        np.testing.assert_allclose(result.uncertainty, expected, rtol=1e-5)
