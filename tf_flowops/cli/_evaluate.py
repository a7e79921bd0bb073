"""`tf-flowops evaluate`."""

import collections
import json
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from tqdm import tqdm

from tf_flowops import metrics
from tf_flowops.cli import _data_sets, _options

Scores = dict[str, Any]

_THRESHOLDS = {"within_1px": 1, "within_3px": 3, "within_5px": 5}
_COLUMNS = {
    "pairs": ("pairs", "{}"),
    "pixels": ("pixels", "{:,}"),
    "epe": ("EPE by pixel", "{:.3f}"),
    "epe_by_image": ("EPE by image", "{:.3f}"),
    "outliers": ("outliers", "{:.2%}"),
    **{name: (f"< {pixels} px", "{:.2%}") for name, pixels in _THRESHOLDS.items()},
}


def evaluate(
    data_set: Annotated[_data_sets.Labelled, typer.Argument()],
    path: Annotated[Path, typer.Argument(help="The data set's folder, or the list's file.")],
    model: _options.Model = "default",
    iterations: _options.Iterations = None,
    split: _data_sets.Split = None,
    render: _data_sets.Render = None,
    each: Annotated[bool, typer.Option("--each", help="Score every pair too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    xla: _options.Xla = False,
) -> None:
    """Scores a model on every pair of a data set. Rates are shares of the labelled pixels."""
    pairs = _data_sets.find_pairs(data_set, path, split=split, render=render)
    for pair in pairs:
        if pair.flow is None:
            raise ValueError(f"{pair.first} has no true flow to score against")
    flow_between = _options.estimator(model, iterations, 1.0, xla, half=False)

    by_region: dict[str, list[Scores]] = collections.defaultdict(list)
    by_pair = []
    with tqdm(pairs, unit="pair") as bar:
        for pair in bar:
            frames, true, valid = pair.read()
            flow = flow_between(*frames)
            for region, mask in {"all": valid, **pair.regions(valid)}.items():
                if mask.any():
                    by_region[region].append(_score(true, flow, mask))
            if valid.any():
                by_pair.append((str(pair.first), by_region["all"][-1]))
    if not by_pair:
        raise ValueError(f"{path} has no labelled pixel")

    totals = {region: _combine(scores) for region, scores in by_region.items()}
    if as_json:
        report = {"model": model, "data_set": data_set, "pairs": len(pairs), "regions": totals}
        listed = [{"first": name, **scores} for name, scores in by_pair]
        print(json.dumps(report | ({"each": listed} if each else {}), indent=2))
    else:
        listed_rows = [(name, _combine([scores])) for name, scores in by_pair if each]
        print(_table([*listed_rows, *totals.items()]))


def _score(true: np.ndarray, flow: np.ndarray, mask: np.ndarray) -> Scores:
    scores = {
        "epe": metrics.end_point_error(true, flow, mask),
        "outliers": metrics.outlier_rate(true, flow, mask),
        **{
            name: metrics.inlier_rate(true, flow, mask, threshold=pixels)
            for name, pixels in _THRESHOLDS.items()
        },
    }
    return {"pixels": int(mask.sum()), **{name: float(value) for name, value in scores.items()}}


def _combine(pairs: list[Scores]) -> Scores:
    columns = {name: [scores[name] for scores in pairs] for name in pairs[0]}
    pixels = columns.pop("pixels")
    return {
        "pairs": len(pairs),
        "pixels": sum(pixels),
        "epe_by_image": float(np.mean(columns["epe"])),
        **{name: float(np.average(values, weights=pixels)) for name, values in columns.items()},
    }


def _table(rows: list[tuple[str, Scores]]) -> str:
    lines = [["", *(heading for heading, _ in _COLUMNS.values())]]
    for name, scores in rows:
        lines.append([name, *(form.format(scores[key]) for key, (_, form) in _COLUMNS.items())])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in lines
    )
