"""The tensors of one example, as a data set declares them."""

import tensorflow as tf

FRAME_SPEC = tf.TensorSpec([None, None, 3], tf.float32)
FLOW_SPEC = tf.TensorSpec([None, None, 2], tf.float32)
VALID_SPEC = tf.TensorSpec([None, None], tf.bool)
UNLABELLED_SPEC = ((FRAME_SPEC, FRAME_SPEC),)
LABELLED_SPEC = (*UNLABELLED_SPEC, FLOW_SPEC, VALID_SPEC)
