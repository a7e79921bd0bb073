"""How our objects are named in `.keras` files."""

import keras

register = keras.saving.register_keras_serializable(package="tf_flowops")
