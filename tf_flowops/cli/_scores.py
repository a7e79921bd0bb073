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
_COLUMNS = {
    "pairs": ("pairs", "{}"),
    "pixels": ("pixels", "{:,}"),
    "epe": ("EPE by pixel", "{:.3f}"),
    "epe_by_image": ("EPE by image", "{:.3f}"),
    "outliers": ("outliers", "{:.2%}"),
    **{name: (f"< {pixels} px", "{:.2%}") for name, pixels in _THRESHOLDS.items()},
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


def combine(pairs: list[Scores]) -> Scores:
    columns = {name: [scores[name] for scores in pairs] for name in pairs[0]}
    pixels = columns.pop("pixels")
    return {
        "pairs": len(pairs),
        "pixels": sum(pixels),
        "epe_by_image": float(np.mean(columns["epe"])),
        **{name: float(np.average(values, weights=pixels)) for name, values in columns.items()},
    }


def print_table(rows: list[tuple[str, Scores]]) -> None:
    columns = (Column(heading, justify="right") for heading, _ in _COLUMNS.values())
    table = Table("", *columns, box=None, pad_edge=False)
    for name, scores in rows:
        table.add_row(
            Text(name), *(form.format(scores[key]) for key, (_, form) in _COLUMNS.items())
        )
    Console(width=_NEVER_WRAPS).print(table)
