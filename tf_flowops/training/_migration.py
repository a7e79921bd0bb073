"""Reads the checkpoints of version 0.1.0, which hold only numbered arrays.

They are the weights, any loss scale, the optimizer's count and moments, and (step, seconds). What
the run is has to be read from those arrays and from the other files of its folder.
"""

import json
import zipfile
from typing import Any

import keras
import numpy as np

from tf_flowops.training._checkpoint import Checkpoint, damaged, read_tensors
from tf_flowops.training._folder import RunFolder
from tf_flowops.training._identity import UNLABELLED
from tf_flowops.training._muon import is_hidden_kernel
from tf_flowops.training._network import Network


def generator_of(folder: RunFolder) -> str | None:
    """The name of the generator that a run has used. Before 0.3.0 there was only one."""
    if not folder.checkpoint.exists():
        return None
    tensors = read_tensors(folder.checkpoint)
    known = {} if is_old(tensors) else Checkpoint.from_tensors(tensors, folder.checkpoint).identity
    return known.get("generator", "Scenes")


def is_old(tensors: dict[str, np.ndarray]) -> bool:
    return tensors.keys() == set(map(str, range(len(tensors))))


def froze_batch_norm(tensors: dict[str, np.ndarray], model: keras.Model) -> bool:
    """No other layer could be frozen."""
    moments = [array for array in _arrays(tensors)[len(model.weights) : -1] if array.ndim]
    return len(moments) < 2 * len(model.trainable_weights)


def migrate(
    tensors: dict[str, np.ndarray], folder: RunFolder, network: Network, asked: dict[str, Any]
) -> Checkpoint:
    """Its `model` is still to be filled in."""
    *arrays, (step, seconds) = _arrays(tensors)
    count = len(asked["shapes"])
    weights, state = arrays[:count], arrays[count:]
    moments = [array for array in state if array.ndim]
    groups = {
        "weights": weights,
        "loss_scale": state[: -len(moments) - 1],
        "optimizer": state[-len(moments) - 1 :],
    }
    identity: dict[str, Any] = {"shapes": [list(weight.shape) for weight in weights]}
    if zipfile.is_zipfile(folder.last):
        with zipfile.ZipFile(folder.last) as file:
            identity["network"] = json.loads(file.read("config.json"))["class_name"]
    if not state or state[0].ndim:  # the run's network has more weights
        identity["shapes"] = []
    if [moment.shape for moment in moments[::2]] != [each.shape for each in network.trainable]:
        identity["frozen"] = None
    # Muon leaves the second moments of the hidden kernels at 0.
    if hidden := [moment for moment in moments[1::2] if is_hidden_kernel(moment.shape)]:
        identity["optimizer"] = "adamw" if any(map(np.any, hidden)) else "muon"
    rows = folder.rows()
    if rows and bool(rows[-1]["epe"]) == (asked["data"] == UNLABELLED):
        identity["data"] = "labelled or generated pairs" if rows[-1]["epe"] else UNLABELLED
    fits = identity["shapes"] == asked["shapes"] and folder.is_whole(folder.last)
    if fits and rows and int(rows[-1]["step"]) == step:
        with network.with_weights_of(folder.last):
            if not all(map(np.array_equal, weights, network.live.get_weights())):
                raise damaged(folder.checkpoint, f"its weights are not those of {folder.last.name}")
    row = {"step": int(step), "seconds": round(float(seconds), 1)}
    return Checkpoint(identity, int(step), float(seconds), row, groups, b"")


def _arrays(tensors: dict[str, np.ndarray]) -> list[np.ndarray]:
    return [tensors[str(number)] for number in range(len(tensors))]
