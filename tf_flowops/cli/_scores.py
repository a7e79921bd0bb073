"""The scores of `tf-flowops evaluate`, for a pair, for many, and as a table."""

from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from tf_flowops import metrics

Scores = dict[str, Any]

_NEVER_WRAPS = 10_000
_THRESHOLDS = {"within_1px": 1, "within_3px": 3, "within_5px": 5}
_BAD = {"bad_0.5px": 0.5, "bad_1px": 1, "bad_2px": 2, "bad_4px": 4}
_COLUMNS = {
    "pairs": ("pairs", "{}"),
    "pixels": ("pixels", "{:,}"),
    "epe": ("EPE by pixel", "{:.3f}"),
    "epe_by_image": ("EPE by image", "{:.3f}"),
    "outliers": ("outliers", "{:.2%}"),
    **{name: (f"< {pixels} px", "{:.2%}") for name, pixels in _THRESHOLDS.items()},
    **{name: (f"> {pixels} px", "{:.2%}") for name, pixels in _BAD.items()},
}


def score(true: np.ndarray, flow: np.ndarray, mask: np.ndarray, relative_limit: float) -> Scores:
    scores = {
        "epe": metrics.end_point_error(true, flow, mask),
        "outliers": metrics.outlier_rate(true, flow, mask, relative=relative_limit),
        **{
            name: metrics.inlier_rate(true, flow, mask, threshold=pixels)
            for name, pixels in _THRESHOLDS.items()
        },
    }
    return {"pixels": int(mask.sum()), **{name: float(value) for name, value in scores.items()}}


def score_stereo(
    true: np.ndarray, flow: np.ndarray, mask: np.ndarray, relative_limit: float
) -> Scores:
    """Stereo's benchmarks take the disparity alone, so any vertical flow is left out."""
    flow = np.dstack([flow[..., 0], true[..., 1]])
    scores = score(true, flow, mask, relative_limit)
    errors = np.abs(flow - true)[mask, 0]
    bad = {name: 1 - float(np.mean(errors <= pixels)) for name, pixels in _BAD.items()}
    return {name: value for name, value in scores.items() if name not in _THRESHOLDS} | bad


def combine(pairs: list[Scores]) -> Scores:
    columns = {name: [scores[name] for scores in pairs] for name in pairs[0]}
    pixels = columns.pop("pixels")
    return {
        "pairs": len(pairs),
        "pixels": sum(pixels),
        "epe_by_image": float(np.mean(columns["epe"])),
        # Middlebury and ETH3D average their bad pixels over the pairs.
        **{
            name: float(np.average(values, weights=None if name in _BAD else pixels))
            for name, values in columns.items()
        },
    }


def print_table(rows: list[tuple[str, Scores]]) -> None:
    shown = {key: column for key, column in _COLUMNS.items() if key in rows[0][1]}
    columns = (Column(heading, justify="right") for heading, _ in shown.values())
    table = Table("", *columns, box=None, pad_edge=False)
    for name, scores in rows:
        table.add_row(Text(name), *(form.format(scores[key]) for key, (_, form) in shown.items()))
    Console(width=_NEVER_WRAPS).print(table)
