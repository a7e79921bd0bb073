"""Trains the network that blends in-between frames: `python -m tf_flowops.training.blend`."""
