import queue

import keras
import numpy as np
import tensorflow as tf

CLIP = np.random.default_rng(0).integers(0, 256, (7, 12, 16, 3), np.uint8)


class Tiny(keras.Model):
    """Has Cascade's interface. It counts its traces, and can count the frames that it encodes."""

    safe_in_half = True

    def __init__(self, gain=1.0, counts_frames=False, **kwargs):
        super().__init__(**kwargs)
        self.gain, self.counts_frames = gain, counts_frames
        self.features = keras.layers.Conv2D(2, 3, padding="same", dtype=self.dtype_policy)
        self.features.build([None, None, None, 3])
        self.built = True
        # A list that grows would be a change to the model.
        self.traces, self.encoded = queue.SimpleQueue(), queue.SimpleQueue()

    def encode(self, frames):
        if self.counts_frames:
            tf.numpy_function(
                lambda n: [self.encoded.put(0) for _ in range(n)] and None,
                [tf.shape(frames)[0]],
                [],
            )
        return [self.features(frames)]

    def match(self, first, second, size, uncertainty=False, initial_flow=None):
        self.traces.put(0)
        flow = self.gain * tf.cast(first[0] - 2 * second[0], tf.float32)
        flow += 0.0 if initial_flow is None else initial_flow
        return (flow, tf.abs(flow[..., 0])) if uncertainty else flow

    def call(self, inputs, uncertainty=False, initial_flow=None):
        return self.match(*map(self.encode, inputs), None, uncertainty, initial_flow)

    def clone(self, dtype):
        return Tiny(self.gain, dtype=dtype)


def eagerly(model, first, second):
    return model([np.float32(frame[None]) / 255 for frame in (first, second)])[0].numpy()
