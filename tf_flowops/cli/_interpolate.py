"""`tf-flowops interpolate`."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from tf_flowops import interpolation, io
from tf_flowops.cli import _options, _video
from tf_flowops.cli._clips import NamedPair, read_pairs
from tf_flowops.io.internal import WRITABLE_EXTENSIONS

_STILLS_PER_SECOND = 24.0


def interpolate(
    source: _options.Source,
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            help="A .png or .jpg for one frame. For all frames, an .mp4, an .avi or a new folder.",
        ),
    ],
    second: _options.Second = None,
    time: Annotated[
        float | None,
        typer.Option(min=0, max=1, show_default="0.5", help="Of the one frame, from 0 to 1."),
    ] = None,
    factor: Annotated[
        int, typer.Option(min=2, max=1000, help="All frames: how many times as many.")
    ] = 2,
    fps: Annotated[
        float | None,
        typer.Option(min=0.1, max=1000, help="Of a video, if not factor × the source's, or × 24."),
    ] = None,
    model: _options.Model = "default",
    iterations: _options.Iterations = None,
    xla: _options.Xla = False,
) -> None:
    """Makes the frames in between two images, or between the successive frames of a clip."""
    suffix = output.suffix.lower()
    one_frame = suffix in WRITABLE_EXTENSIONS
    if one_frame and (second is None or factor != 2):
        raise ValueError(f"{output} holds one frame: for more, name a video or a folder")
    if not one_frame and time is not None:
        raise ValueError(f"--time is for one frame, but {output} is not a .png or .jpg")
    if not one_frame and suffix not in _video.CODECS:
        if suffix[1:2].isalpha() and not output.is_dir():
            kinds = ", ".join([*WRITABLE_EXTENSIONS, *_video.CODECS])
            raise ValueError(f"{output} must be a folder, or end in {kinds}")
        if output.exists() and any(output.iterdir()):
            raise FileExistsError(f"{output} is not empty, and old frames would mix with new ones")
    _options.check_targets([output], [source, second])
    pairs = read_pairs(source, second, [] if suffix in _video.CODECS else [output])
    flow_between = _options.estimator(model, iterations, xla)

    if one_frame:
        (pair,) = pairs
        io.write_image(output, next(_between(pair, [0.5 if time is None else time], flow_between)))
    elif suffix in _video.CODECS:
        is_video = second is None and source.is_file()
        rate = fps or factor * (_video.frame_rate(source) if is_video else _STILLS_PER_SECOND)
        _video.write_video(output, _all_frames(pairs, factor, flow_between), rate)
    else:
        for number, frame in enumerate(_all_frames(pairs, factor, flow_between)):
            io.write_image(output / f"{number:06d}.png", frame)
    print(f"Wrote {output}")


def _between(
    pair: NamedPair, times: Iterable[float], flow_between: _options.Estimator
) -> Iterator[np.ndarray]:
    first, second = pair.first[None], pair.second[None]
    flows = flow_between(first, second), flow_between(second, first)
    for time in times:
        yield interpolation.interpolate(first, second, *flows, time)[0].numpy()


def _all_frames(
    pairs: Iterable[NamedPair], factor: int, flow_between: _options.Estimator
) -> Iterator[np.ndarray]:
    """The given frames and the new ones. Each subfolder is a clip, and a cut gets no new frame."""
    for _, clip in itertools.groupby(pairs, lambda pair: Path(pair.name).parent):
        for index, pair in enumerate(clip):
            if index == 0:
                yield pair.first
            yield from _between(pair, np.arange(1, factor) / factor, flow_between)
            yield pair.second
