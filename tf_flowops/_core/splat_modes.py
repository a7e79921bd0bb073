"""The modes of splatting, and which of them take a metric."""

from tf_flowops._core.arguments import choice

MODES = ("sum", "average", "linear", "softmax")
MODES_WITH_METRIC = ("linear", "softmax")


def check_mode(mode: str, metric: object) -> None:
    if choice("mode", mode, MODES) in MODES_WITH_METRIC:
        if metric is None:
            raise ValueError(f"mode {mode!r} needs a metric of shape [N, H, W, 1], got None")
    elif metric is not None:
        raise ValueError(f"mode {mode!r} takes no metric: drop it, or use 'linear' or 'softmax'")
