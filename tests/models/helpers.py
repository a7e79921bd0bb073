import numpy as np
import tensorflow as tf

from tf_flowops import models

QUICK = models.PRESETS["quick"].network.keywords["design"]
MAKERS = {
    "quick": lambda **options: models.Cascade(iterations=1, design=QUICK, **options),
    "cascade": lambda **options: models.Cascade(iterations=1, **options),
    "pwc": models.PWCNet,
    "flownetc": models.FlowNetC,
    "raft": lambda **options: models.RAFT("full", iterations=2, **options),
    "raft-small": lambda **options: models.RAFT("small", iterations=2, **options),
    "raft-convex": lambda **options: models.RAFT("small", convex=True, iterations=2, **options),
}


def shifted_pairs(height, width, count=1, seed=0):
    """Smooth noise that moves by (3, -2), as ((first, second), flow, valid)."""
    coarse = np.random.default_rng(seed).random((count, height // 4 + 2, width // 4 + 2, 3))
    canvas = tf.image.resize(coarse, [height + 2, width + 3]).numpy()
    flow = np.tile(np.float32([3, -2]), [count, height, width, 1])
    frames = canvas[:, :height, 3:], canvas[:, 2:, :width]
    return frames, flow, np.ones(flow.shape[:-1], bool)
