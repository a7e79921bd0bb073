"""torchvision's `raft_small` and `raft_large` are the authors' networks under other names."""

import re

# Applied in turn to each key.
_RENAMINGS = {
    r"^feature_encoder\.": "fnet.",
    r"^context_encoder\.": "cnet.",
    r"(?<=net\.)conv\.": "conv2.",
    r"(?<=net\.)convnormrelu\.": "convnormrelu1.",
    r"convnormrelu(\d)\.0\.": r"conv\1.",
    r"convnormrelu(\d)\.1\.": r"norm\1.",
    r"downsample\.1\.": "norm3.",
    r"motion_encoder\.conv(?:(c)orr|(f)low)?(\d?)\.0\.": r"encoder.conv\1\2\3.",
    r"recurrent_block\.convgru(\d)\.(conv.)\.": r"gru.\2\1.",
    r"^mask_predictor\.convrelu\.0\.": "update_block.mask.0.",
    r"^mask_predictor\.conv\.": "update_block.mask.2.",
}


def authors_names(keys: list[str]) -> list[str]:
    """The authors' name for each key of a state dict. Their own keys stay as they are."""
    if not any(key.startswith("feature_encoder.") for key in keys):
        return keys
    for pattern, name in _RENAMINGS.items():
        keys = [re.sub(pattern, name, key) for key in keys]
    if "update_block.gru.convz2.weight" in keys:
        return keys
    return [re.sub(r"(gru\.conv.)1", r"\1", key) for key in keys]
