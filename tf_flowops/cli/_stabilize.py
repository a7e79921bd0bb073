"""`tf-flowops stabilize`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from tf_flowops._jobs import ClipOutput, StabilizeJob, Steadying, check_targets, open_footage
from tf_flowops.cli import _options
from tf_flowops.cli._running import plain_warnings, progress_bar
from tf_flowops.io.internal import QUALITY

_SMOOTH, _MAX_ZOOM = 1.0, 1.2


@plain_warnings()
def stabilize(
    source: _options.Source,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A folder, a .tif stack or a video: .mp4, .mov, .mkv, .webm or .avi.",
        ),
    ],
    second: _options.Second = None,
    smooth: Annotated[
        float | None,
        typer.Option(min=0.01, max=60, show_default=f"{_SMOOTH:g}", help="Over this many seconds."),
    ] = None,
    max_zoom: Annotated[
        float | None,
        typer.Option(
            min=1.01,
            max=4,
            show_default=f"{_MAX_ZOOM:g}",
            help="The most that hiding the borders may take. Past it, some shake stays.",
        ),
    ] = None,
    lock: Annotated[
        bool, typer.Option("--lock", help="Register every frame onto the first, with no zoom.")
    ] = False,
    motion: Annotated[
        Literal["translation", "similarity", "affine", "homography", "dense"],
        typer.Option(help="What is undone. 'dense' moves each pixel by itself, and needs --lock."),
    ] = "similarity",
    transforms: Annotated[
        Path | None, typer.Option(help="A .csv file for the camera's matrix at each frame.")
    ] = None,
    quality: _options.Quality = QUALITY,
    start: _options.Start = 0.0,
    end: _options.End = None,
    skip_damaged: _options.SkipDamaged = False,
    channel: _options.Channel = None,
    plane: _options.Plane = None,
    overwrite: _options.Overwrite = False,
    model: Annotated[
        str | None,
        typer.Option(
            "--model", "-m", show_default="quick, but 'default' with --lock", help=_options.MODELS
        ),
    ] = None,
    modules: _options.Import = None,
    iterations: _options.Iterations = None,
    scale: Annotated[
        float | None,
        typer.Option(
            help="Resize the frames for the model, which by default sees large ones small."
        ),
    ] = None,
    xla: _options.Xla = False,
) -> None:
    """Steadies a shaky video, or registers a drifting stack."""
    if motion == "dense" and not lock:
        raise ValueError("--motion dense needs --lock")
    if motion == "dense" and transforms:
        raise ValueError("--motion dense has no matrices for --transforms")
    if lock and (smooth or max_zoom):
        raise ValueError("--lock neither smooths nor zooms: drop it, or --smooth and --max-zoom")
    if transforms and (transforms.suffix.lower() != ".csv" or transforms.is_dir()):
        raise ValueError(f"--transforms must name a .csv file, got {transforms}")
    footage = open_footage(source, second, start, end, skip_damaged, channel, plane)
    check_targets([output, transforms], footage.files)
    options = Steadying(motion, lock, smooth or _SMOOTH, max_zoom or _MAX_ZOOM, scale is None)
    job = StabilizeJob(ClipOutput(footage, output, quality, overwrite), options)
    model = model or ("default" if lock else "quick")
    estimator = _options.estimator(
        model, iterations, 1.0 if scale is None else scale, xla, footage.pairs
    )
    with progress_bar(footage.pairs) as progress:
        job.run(estimator, progress)
    if transforms:
        job.write_transforms(transforms)
    cuts = sum(pose.cut for pose in job.poses) - len(footage.clips) + 1
    unfitted = sum(not pose.fitted for pose in job.poses)
    remarks = [] if lock else [f"zoomed by {'up to ' * bool(cuts)}{job.zoom:.3f}"]
    remarks += [f"starting afresh at {cuts} scene cut(s)"] * bool(cuts)
    remarks += [f"with {unfitted} frame(s) that could not be fitted"] * bool(unfitted)
    print(", ".join([f"Wrote {output}", *remarks]))
