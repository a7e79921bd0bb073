"""Reads the checkpoints of RAFT's authors, and torchvision's."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import safetensors.numpy

from tf_flowops.extras import MissingExtraError
from tf_flowops.io import FileFormatError
from tf_flowops.models.raft._encoder import Encoder, NormedConvolution
from tf_flowops.models.raft._network import RAFT
from tf_flowops.models.raft._torchvision import authors_names
from tf_flowops.models.raft._update import ConvolutionalGRU

# The authors scale the mask's logits in the network. We scale their weights, once.
_MASK_SCALE = 0.25


def read_safetensors(path: Path) -> RAFT:
    try:
        tensors = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, TypeError) as error:
        raise FileFormatError(f"{path}: not a readable safetensors file ({error})") from error
    return _Checkpoint(path, tensors).model()


def read_pytorch(path: Path) -> RAFT:
    try:
        import torch
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"Reading {path} needs PyTorch: pip install torch, or use a .safetensors file"
        ) from error
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        raise FileFormatError(f"{path}: cut off, or not a PyTorch file of plain weights") from error
    if isinstance(state, dict) and isinstance(state.get("model"), dict):
        state = state["model"]
    if not isinstance(state, dict) or not all(map(torch.is_tensor, state.values())):
        raise FileFormatError(f"{path}: not a PyTorch state dict, which holds only tensors")
    tensors = {str(key): value.detach().float().numpy() for key, value in state.items()}
    return _Checkpoint(path, tensors).model()


class _Checkpoint:
    """Hands each tensor to the layer that it belongs to."""

    def __init__(self, path: Path, tensors: dict[str, np.ndarray]) -> None:
        self.path = path
        names = authors_names([key.removeprefix("module.") for key in tensors])
        self.unused = dict(zip(names, tensors.values(), strict=True))

    def model(self) -> RAFT:
        small = "update_block.gru.convz.weight" in self.unused
        model = RAFT("small" if small else "full")
        self._encoder("fnet", model.feature_encoder)
        self._encoder("cnet", model.context_encoder)
        for prefix, chain in (
            ("encoder.convc", model.cost_encoder.of_costs),
            ("encoder.convf", model.cost_encoder.of_flow),
            ("flow_head.conv", model.flow_head),
        ):
            for number, layer in enumerate(chain.steps, 1):
                self._convolution(f"update_block.{prefix}{number}", layer)
        self._convolution("update_block.encoder.conv", model.cost_encoder.of_both)
        for suffix, gru in zip([""] if small else ["1", "2"], model.grus, strict=True):
            self._gru(suffix, gru)
        if not small:
            self._convolution("update_block.mask.0", model.convex_mask.steps[0])
            self._convolution("update_block.mask.2", model.convex_mask.steps[1], _MASK_SCALE)
        for key in self.unused:
            # PyTorch's own counters, and a second name for each block's norm3.
            if not (key.endswith(".num_batches_tracked") or ".downsample.1." in key):
                raise self._foreign(f"RAFT has no place for its {key}")
        return model

    def _encoder(self, name: str, encoder: Encoder) -> None:
        self._normed(f"{name}.conv1", f"{name}.norm1", encoder.stem)
        for index, block in enumerate(encoder.blocks):
            prefix = f"{name}.layer{index // 2 + 1}.{index % 2}"
            for number, step in enumerate(block.steps, 1):
                self._normed(f"{prefix}.conv{number}", f"{prefix}.norm{number}", step)
            if block.shortcut is not None:
                self._normed(f"{prefix}.downsample.0", f"{prefix}.norm3", block.shortcut)
        self._convolution(f"{name}.conv2", encoder.head)

    def _normed(self, name: str, norm_name: str, layer: NormedConvolution) -> None:
        self._convolution(name, layer.convolution)
        if layer.norm == "batch":
            shape = (layer.convolution.filters,)
            parts = ("weight", "bias", "running_mean", "running_var")
            layer.batch_norm.set_weights([self._take(f"{norm_name}.{p}", shape) for p in parts])

    def _convolution(self, name: str, layer: keras.layers.Conv2D, scale: float = 1.0) -> None:
        layer.set_weights([scale * part for part in self._filters(name, *layer.kernel.shape)])

    def _gru(self, suffix: str, gru: ConvolutionalGRU) -> None:
        *window, context, hidden = gru.context_candidate.kernel.shape
        shape = (*window, context + gru.candidate.kernel.shape[2], hidden)
        for letters, changing, fixed in (
            ("zr", gru.gates, gru.context_gates),
            ("q", gru.candidate, gru.context_candidate),
        ):
            parts = [self._filters(f"update_block.gru.conv{x}{suffix}", *shape) for x in letters]
            kernel, bias = (np.concatenate(arrays, -1) for arrays in zip(*parts, strict=True))
            of_hidden, of_context, of_motion = np.split(kernel, [hidden, hidden + context], 2)
            changing.set_weights([np.concatenate([of_hidden, of_motion], 2)])
            fixed.set_weights([of_context, bias])

    def _filters(self, name: str, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        """A convolution's kernel, turned from OIHW to Keras's `shape`, and its bias."""
        height, width, channels, filters = shape
        kernel = self._take(f"{name}.weight", (filters, channels, height, width))
        return kernel.transpose(2, 3, 1, 0), self._take(f"{name}.bias", (filters,))

    def _take(self, key: str, shape: tuple[Any, ...]) -> np.ndarray:
        if key not in self.unused:
            raise self._foreign(f"it has no {key}")
        tensor = self.unused.pop(key)
        if tensor.shape != shape:
            raise self._foreign(f"its {key} has shape {tensor.shape}, not {shape}")
        return tensor.astype(np.float32)

    def _foreign(self, reason: str) -> FileFormatError:
        return FileFormatError(
            f"{self.path}: not a checkpoint of the authors' or torchvision's RAFT: {reason}"
        )
