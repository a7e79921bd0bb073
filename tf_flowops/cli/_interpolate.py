"""`tf-flowops interpolate`."""

from pathlib import Path
from typing import Annotated

import typer

from tf_flowops._jobs import (
    ClipOutput,
    InBetweenJob,
    Pace,
    check_targets,
    open_footage,
    write_one_frame,
)
from tf_flowops.cli import _options
from tf_flowops.cli._running import plain_warnings, progress_bar
from tf_flowops.io.internal import QUALITY, WRITABLE_EXTENSIONS


@plain_warnings()
def interpolate(
    source: _options.Source,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A .png or .jpg for one frame. For all frames, a folder, a .tif stack or a video: "
            ".mp4, .mov, .mkv, .webm or .avi.",
        ),
    ],
    second: _options.Second = None,
    time: Annotated[
        float | None,
        typer.Option(min=0, max=1, show_default="0.5", help="Of the one frame, from 0 to 1."),
    ] = None,
    factor: Annotated[
        int | None,
        typer.Option(min=1, max=1000, show_default="2", help="Make this many times the frames."),
    ] = None,
    to_fps: Annotated[
        float | None,
        typer.Option(min=0.1, max=10000, help="Or make this many for each second of the source."),
    ] = None,
    fps: Annotated[
        float | None,
        typer.Option(min=0.1, max=1000, help="Show them at this rate, as for slow motion."),
    ] = None,
    cuts: Annotated[
        bool, typer.Option(help="Whether to look for scene cuts, and repeat a frame across them.")
    ] = True,
    drop_duplicates: Annotated[
        bool,
        typer.Option(
            "--drop-duplicates", help="Replace frames that repeat, as in animation on twos."
        ),
    ] = False,
    quality: _options.Quality = QUALITY,
    start: _options.Start = 0.0,
    end: _options.End = None,
    skip_damaged: _options.SkipDamaged = False,
    channel: _options.Channel = None,
    plane: _options.Plane = None,
    overwrite: _options.Overwrite = False,
    model: _options.Model = "default",
    modules: _options.Import = None,
    iterations: _options.Iterations = None,
    scale: _options.Scale = 1.0,
    xla: _options.Xla = False,
) -> None:
    """Makes the frames in between two images, or between the successive frames of a clip."""
    one_frame = output.suffix.lower() in WRITABLE_EXTENSIONS
    if one_frame and (second is None or factor not in (None, 2) or to_fps):
        raise ValueError(f"{output} holds one frame: for more, name a video or a folder")
    if not one_frame and time is not None:
        raise ValueError(f"--time is for one frame, but {output} is not a .png or .jpg")
    if factor and to_fps:
        raise ValueError("--factor and --to-fps both say how many frames to make: give one")
    if factor == 1 and not drop_duplicates:
        raise ValueError("--factor 1 makes no new frame, unless with --drop-duplicates")
    footage = open_footage(source, second, start, end, skip_damaged, channel, plane)
    check_targets([output], footage.files)
    pace = Pace(factor or 2, to_fps, fps)
    clip = None if one_frame else ClipOutput(footage, output, quality, overwrite)
    estimator = _options.estimator(model, iterations, scale, xla, pairs=footage.pairs)
    with progress_bar(footage.pairs) as progress:
        if clip:
            job = InBetweenJob(clip, pace, cuts, drop_duplicates)
            job.run(estimator, progress)
            met, dropped = job.cuts_met, job.dropped
        else:
            share = 0.5 if time is None else time
            met, dropped = write_one_frame(footage, output, share, cuts, estimator, progress), 0
    remarks = {
        f"repeating a frame at {met} scene cut(s)": met,
        f"replacing {dropped} duplicate(s)": dropped,
    }
    print(", ".join([f"Wrote {output}", *filter(remarks.get, remarks)]))
