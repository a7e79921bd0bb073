"""Scores the shipped models, and writes the tables of the model card and of "Measuring motion"."""

from pathlib import Path
from typing import Annotated

import typer

from benchmarks import report

_LISTING = report.ROOT.parent / "shared/data/real.csv"


def main(
    listing: Annotated[
        Path, typer.Argument(help="The real pairs: see tests/README.md.")
    ] = _LISTING,
    model: Annotated[str | None, typer.Option(help="Only print this model's scores.")] = None,
) -> None:
    """The second page needs OpenPIV."""
    if not listing.is_file():
        raise typer.BadParameter(f"{listing} is not a file")
    from benchmarks.accuracy import card, measuring, real_pairs
    from tf_flowops import models

    if model:
        estimator = models.Estimator(model, xla=False)
        outcomes = [real_pairs.judged(pair, estimator) for pair in real_pairs.read(listing)]
        for each in outcomes:
            print(f"{each.name}: {each.error:.3f} px, {each.of_raft_small:.2f} of RAFT-small's")
        score, particles = real_pairs.score(outcomes), real_pairs.particle_error(outcomes)
        print(f"score {score:.3f}, particle images {particles:.3f} px")
        return
    for name, module in ("model_card", card), ("measuring", measuring):
        page = report.ROOT / f"docs/{name}.md"
        texts = module.tables(listing)
        page.write_text(report.filled(page.read_text(encoding="utf-8"), texts), encoding="utf-8")


if __name__ == "__main__":
    typer.run(main)
