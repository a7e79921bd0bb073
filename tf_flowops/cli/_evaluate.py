"""`tf-flowops evaluate`."""

import collections
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import typer
from tqdm import tqdm

from tf_flowops import io, models
from tf_flowops.cli import _data_sets, _options, _scores
from tf_flowops.data import Pair

_RAFT_ITERATIONS = {"sintel": 32, "kitti": 24, "chairs": 24}
_RAFT_MULTIPLE = 8
_KITTI_RANGE = (-512, 511)


def evaluate(
    data_set: Annotated[_data_sets.Labelled, typer.Argument()],
    path: Annotated[Path, typer.Argument(help="The data set's folder, or the list's file.")],
    model: _options.Model = "default",
    modules: _options.Import = None,
    iterations: _options.Iterations = None,
    protocol: Annotated[
        Literal["raft"] | None,
        typer.Option(help="The RAFT authors' iterations, and their padding of KITTI."),
    ] = None,
    split: _data_sets.Split = None,
    render: _data_sets.Render = None,
    submission: Annotated[
        Path | None,
        typer.Option(help="Write the flow to this folder as Sintel or KITTI wants it, unscored."),
    ] = None,
    each: Annotated[bool, typer.Option("--each", help="Score every pair too.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
    scale: _options.Scale = 1.0,
    xla: _options.Xla = False,
) -> None:
    """Scores a model on every pair of a data set. Rates are shares of the labelled pixels."""
    if protocol and data_set not in _RAFT_ITERATIONS:
        raise ValueError(f"--protocol raft is for {', '.join(_RAFT_ITERATIONS)}, not {data_set}")
    if submission:
        pairs, targets = _submitted(data_set, path, split or "test", render, submission)
    else:
        pairs = _data_sets.find_pairs(data_set, path, split=split, render=render)
        if unlabelled := next((pair for pair in pairs if pair.flow is None), None):
            raise ValueError(
                f"{unlabelled.first} has no true flow to score against. For Sintel's and KITTI's "
                "test splits, use --submission FOLDER"
            )
    iterations = iterations or (_RAFT_ITERATIONS[data_set] if protocol else None)
    estimator = _options.estimator(model, iterations, scale, xla, half=False)
    flows = _flows(estimator, pairs, pad_bottom=bool(protocol) and data_set == "kitti")
    settings = {"iterations": getattr(estimator.model, "iterations", None), "scale": scale}
    summary = f"{model} on {len(pairs)} pairs"
    summary += f", with {settings['iterations']} iterations" if settings["iterations"] else ""
    summary += f", at scale {scale:g}" if scale != 1 else ""
    if submission:
        for target, (_, flow) in zip(targets, flows, strict=True):
            io.write_flow(target, flow.clip(*_KITTI_RANGE) if data_set == "kitti" else flow)
        print(f"Wrote {submission}: {summary}")
        return

    relative_limit = 0.0 if data_set.startswith("kitti") and _is_kitti_2012(pairs[0]) else 0.05
    score = _scores.score_stereo if pairs[0].stereo else _scores.score
    by_region: dict[str, list[_scores.Scores]] = collections.defaultdict(list)
    by_pair = []
    for pair, ((_, true, valid), flow) in zip(pairs, flows, strict=True):
        for region, mask in {"all": valid, **pair.regions(valid)}.items():
            if mask.any():
                by_region[region].append(score(true, flow, mask, relative_limit))
        if valid.any():
            by_pair.append((str(pair.first), by_region["all"][-1]))
    if not by_pair:
        raise ValueError(f"{path} has no labelled pixel")

    totals = {region: _scores.combine(scores) for region, scores in by_region.items()}
    rule = "above both 3 px and 5%" if relative_limit else "above 3 px"
    if as_json:
        report = {"model": model, "data_set": data_set, "pairs": len(pairs), **settings}
        report |= {"protocol": protocol, "outlier_rule": rule, "regions": totals}
        listed = [{"first": name, **scores} for name, scores in by_pair]
        print(json.dumps(report | ({"each": listed} if each else {}), indent=2))
    else:
        listed_rows = [(name, _scores.combine([scores])) for name, scores in by_pair if each]
        print(f"{summary}. Outliers are {rule}.")
        _scores.print_table([*listed_rows, *totals.items()])


def _flows(
    estimator: models.Estimator, pairs: list[Pair], pad_bottom: bool
) -> Iterator[tuple[Any, np.ndarray]]:
    """Each pair's example, with the flow for it."""
    # Not `itertools.tee`, which would hold on to dozens of examples.
    waiting: collections.deque[Any] = collections.deque()

    def frames() -> Iterator[list[np.ndarray]]:
        for pair in pairs:
            waiting.append(pair.read())
            rows = -len(waiting[-1][0][0]) % _RAFT_MULTIPLE if pad_bottom else 0
            yield [np.pad(frame, [(0, rows), (0, 0), (0, 0)], "edge") for frame in waiting[-1][0]]

    results: Any = estimator.stream_pairs(frames(), total=len(pairs))
    with tqdm(results, total=len(pairs), unit="pair") as bar:
        for result in bar:
            example = waiting.popleft()
            yield example, result.forward[: len(example[0][0])]


def _submitted(
    data_set: str, path: Path, split: str, render: str | None, folder: Path
) -> tuple[list[Pair], list[Path]]:
    """The pairs, and the file that the benchmark wants for each."""
    if data_set not in ("sintel", "kitti"):
        raise ValueError(f"--submission is for sintel and kitti, not {data_set}")
    renders: Any = ("clean", "final") if data_set == "sintel" and not render else [render]
    found = (_data_sets.find_pairs(data_set, path, split=split, render=each) for each in renders)
    pairs = list(itertools.chain(*found))
    firsts = [Path(pair.first) for pair in pairs]
    if data_set == "sintel":
        targets = [folder.joinpath(*first.parts[-3:]).with_suffix(".flo") for first in firsts]
    else:
        inner = folder if _is_kitti_2012(pairs[0]) else folder / "flow"
        targets = [inner / first.name for first in firsts]
    if taken := next(filter(Path.exists, targets), None):
        raise FileExistsError(f"{taken} exists already: choose another folder")
    return pairs, targets


def _is_kitti_2012(pair: Pair) -> bool:
    return Path(pair.first).parent.name == "colored_0"
