"""Networks as users write them. None is registered with Keras."""

import keras
import tensorflow as tf

from tf_flowops import layers, models


def functional(activation="relu", size=(None, None)):
    """It returns two flows, and has a random layer and a regulariser."""
    first, second = keras.Input((*size, 3)), keras.Input((*size, 3))
    encode = keras.layers.Conv2D(8, 3, 2, "same", activation=activation, name="encoder")
    costs = layers.Correlation(1)([encode(first), encode(second)])
    costs = keras.layers.Dropout(0.2, seed=1)(costs)
    coarse = keras.layers.Conv2D(2, 1, kernel_regularizer="l2", name="head")(costs)
    return keras.Model([first, second], [coarse, 2 * keras.layers.UpSampling2D()(coarse)])


class Subclassed(keras.Model):
    """Its raw TensorFlow ops refuse tensors of two types."""

    def __init__(self, **options):
        super().__init__(**options)
        self.encoder = keras.layers.Conv2D(8, 3, padding="same", kernel_regularizer="l2")
        self.head = keras.layers.Conv2D(2, 1)

    def build(self, input_shape):
        self.encoder.build((None, None, None, 6))
        self.head.build((None, None, None, 14))

    def call(self, inputs):
        frames = tf.concat(inputs, -1)
        return self.head(tf.concat([frames, self.encoder(frames)], -1))


class Lazy(models.FlowModel):
    def __init__(self, filters=4):
        super().__init__()
        self.parts = {"encoder": keras.layers.Conv2D(filters, 1), "head": keras.layers.Conv2D(2, 1)}

    def predictions(self, inputs, training=False):
        return [self.parts["head"](self.parts["encoder"](tf.concat(inputs, -1)))]


class MadeInBuild(Lazy):
    def __init__(self, **options):
        models.FlowModel.__init__(self, **options)

    def build(self, input_shape):
        self.parts = {"encoder": keras.layers.Conv2D(4, 1), "head": keras.layers.Conv2D(2, 1)}
