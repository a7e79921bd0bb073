"""Videos made and examined by PyAV itself, and a disk that is full."""

import contextlib
import resource
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np

SAMPLES = Path(__file__).with_name("samples")


def noise(count, size=(32, 48)):
    return np.random.default_rng(0).integers(0, 256, (count, *size, 3), np.uint8)


def encode(path, frames, codec="libx264", *, sound=None, prepare=None, times=None, **settings):
    """A video at 10 frames a second. `sound` is the codec of a 440 Hz tone in its second half."""
    with av.open(str(path), "w") as output:
        height, width = frames[0].shape[:2]
        stream = output.add_stream(codec, 10, width=width, height=height, **settings)
        if prepare:
            prepare(stream)
        if sound:
            track = output.add_stream(sound, 48000, layout="mono")
            seconds = np.arange(4800 * len(frames)) / 48000
            tone = 0.5 * np.sin(2 * np.pi * 440 * seconds) * (seconds > seconds[-1] / 2)
            samples = av.AudioFrame.from_ndarray(np.float32([tone]), "flt", "mono")
            samples.sample_rate, samples.pts = 48000, 0
            output.mux(track.encode(samples) + track.encode(None))
        for number, pixels in enumerate(frames):
            layout = "rgb24" if pixels.dtype == np.uint8 else "rgb48le"
            frame = av.VideoFrame.from_ndarray(pixels, layout)
            frame.pts, frame.time_base = times[number] if times else number, Fraction(1, 10)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path


def probe(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        frames, codec = list(container.decode(stream)), stream.codec_context
        return SimpleNamespace(
            codec=codec.name,
            layout=codec.pix_fmt,
            seconds=container.duration / 1e6,
            rate=stream.average_rate,
            times=[frame.time for frame in frames],
            size=(codec.height, codec.width),
            pixel_aspect=stream.sample_aspect_ratio or 1,
            tags=(codec.colorspace, codec.color_range, codec.color_primaries, codec.color_trc),
            sound=[track.codec_context.name for track in container.streams.audio],
        )


def listen(path):
    """The seconds at which the tone starts and ends, and its pitch."""
    with av.open(str(path)) as container:
        to_mono = av.AudioResampler("flt", "mono", 48000)
        frames = [mono for frame in container.decode(audio=0) for mono in to_mono.resample(frame)]
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    loud = np.flatnonzero(abs(samples) > 0.2)[[0, -1]] / 48000 + frames[0].time
    return *loud, abs(np.fft.rfft(samples)).argmax() * 48000 / len(samples)


@contextlib.contextmanager
def files_limited_to(size):
    """As under `ulimit -f`."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
