"""Fast optical-flow ops for TensorFlow and Keras 3."""
