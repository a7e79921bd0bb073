"""Particle images and speckle, beside OpenPIV."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from scipy.interpolate import RegularGridInterpolator

from benchmarks.accuracy import real_pairs, specimens
from benchmarks.accuracy.specimens import Specimen
from benchmarks.table import markdown
from tf_flowops import models

_WINDOWS = (64, 32, 16)  # OpenPIV's default
_BORDER = 8  # it has no vectors nearer to the edge


def tables(listing: Path) -> dict[str, str]:
    methods: dict[str, Callable[..., np.ndarray]] = {
        "`default`": models.Estimator(),
        "`default`, `scale=2`": models.Estimator(scale=2),
        "`quick`": models.Estimator("quick"),
        "OpenPIV": _openpiv,
    }
    table = []
    for name, (first, second, true) in _pairs(listing):
        errors = {
            key: np.linalg.norm(run(first, second) - true, axis=-1) for key, run in methods.items()
        }
        inner = (slice(_BORDER, -_BORDER),) * 2
        table.append(
            {"pair": name} | {key: f"{own[inner].mean():.3f}" for key, own in errors.items()}
        )
    return {"measuring": markdown(table)}


def _pairs(listing: Path) -> Iterator[tuple[str, Specimen]]:
    yield "the vortices above", specimens.vortices()
    yield "the speckle above", specimens.stretched_plate()
    for pair in real_pairs.read(listing):
        if pair.source == real_pairs.PARTICLES and "mirrored" not in pair.name:
            first, second = ((255 * x[..., 0] + 0.5).astype(np.uint8) for x in pair.frames)
            yield pair.name, Specimen(first, second, pair.flow)


def _openpiv(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Three passes with window deformation, read at every pixel by cubic interpolation."""
    from openpiv import settings, windef

    options = settings.PIVSettings(windowsizes=_WINDOWS, deformation_method="second image")
    x, y, u, v, _ = windef.simple_multipass(np.float32(first), np.float32(second), options)
    # Its y points up, and its windows' centres are counted from the first pixel's corner.
    centres = y[::-1, 0] - 0.5, x[0] - 0.5
    field = RegularGridInterpolator(centres, np.dstack([u, -v]).astype(float), "cubic", False, None)
    return field(tuple(np.indices(first.shape)))
