"""Carries a video's sound over to a new video."""

import contextlib
import heapq
import math
import warnings
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from tf_flowops.io._containers import open_container, origin, pyav, seek
from tf_flowops.io._read_video import Video

_SAMPLE_RATE = 48000
_BITS_PER_CHANNEL = 96000
_LAYOUTS = {1: "mono", 6: "5.1", 8: "7.1"}  # any other is mixed to stereo


class Sound(NamedTuple):
    """Every track of `video`, from the second `start` to the video's end, `speed` times as fast."""

    video: Video
    start: Fraction = Fraction(0)
    speed: Fraction = Fraction(1)

    @contextlib.contextmanager
    def added_to(self, output: Any, encoder: str) -> Iterator[Iterator[Any]]:
        """Adds the tracks to `output`, and gives their packets in the order of time."""
        with contextlib.ExitStack() as inputs:
            tracks = []
            for track in inputs.enter_context(open_container(self.video.path)).streams.audio:
                if track.codec_context is None:
                    warnings.warn(
                        f"{self.video.path}: track {track.index} is sound that FFmpeg cannot "
                        "decode, and is left out",
                        stacklevel=1,
                    )
                    continue
                source = inputs.enter_context(open_container(self.video.path))
                tracks.append(self._add(source.streams[track.index], output, encoder))
            yield heapq.merge(*tracks, key=lambda packet: packet.pts * packet.time_base)

    def _add(self, track: Any, output: Any, encoder: str) -> Iterator[Any]:
        is_unchanged = (self.start, self.video.end, self.speed) == (0, math.inf, 1)
        # Another kind of container could not say which of the packets' samples to skip, and AVI
        # has no times for them.
        can_copy = output.format.name in {*track.container.format.name.split(",")} - {"avi"}
        codec = track.codec_context.codec
        if is_unchanged and can_copy and codec.id == pyav().Codec(encoder, "w").id:
            stream = output.add_stream_from_template(track)
            packets = self._copied(track, stream)
        else:
            layout = _LAYOUTS.get(track.codec_context.channels, "stereo")
            stream = output.add_stream(encoder, rate=_SAMPLE_RATE, layout=layout)
            stream.codec_context.bit_rate = _BITS_PER_CHANNEL * stream.codec_context.channels
            packets = self._encoded(track, stream)
        if track.language:
            stream.metadata["language"] = track.language
        return packets

    def _copied(self, track: Any, stream: Any) -> Iterator[Any]:
        shift = round(origin(track.container) / track.time_base)
        for packet in track.container.demux(track):
            if packet.size and not packet.is_corrupt:
                packet.pts = packet.dts = packet.pts - shift
                packet.stream = stream
                yield packet

    def _encoded(self, track: Any, stream: Any) -> Iterator[Any]:
        av = pyav()
        graph, samples = None, 0
        for frame in self._decoded(track):
            graph = graph or (frame and self._filters(frame, track, stream))
            if graph is None:
                break
            graph.push(frame)
            with contextlib.suppress(av.BlockingIOError, av.EOFError):
                while True:
                    filtered = graph.pull()
                    filtered.pts, filtered.time_base = samples, Fraction(1, _SAMPLE_RATE)
                    samples += filtered.samples
                    yield from stream.encode(filtered)
        yield from stream.encode(None)

    def _decoded(self, track: Any) -> Iterator[Any]:
        """The track's frames up to the end, and then None."""
        seek(track.container, track, self.start - 1)
        zero, time = origin(track.container), Fraction(0)
        for packet in track.container.demux(track):
            if packet.pts is not None:
                time = packet.pts * packet.time_base - zero
            if time >= self.video.end:
                break
            try:
                yield from packet.decode()
            except pyav().InvalidDataError:
                if time > self.start:
                    self.video.report_damage(float(time))
        yield None

    def _filters(self, frame: Any, track: Any, stream: Any) -> Any:
        zero, end = origin(track.container), self.video.end
        if track.container.format.name.startswith("mov") and track.duration:
            # The decoder also gives the padding of the last packet.
            end = min(end, ((track.start_time or 0) + track.duration) * track.time_base - zero)
        # atempo keeps the pitch, and goes no lower than half speed.
        stages = math.ceil(abs(math.log2(self.speed)))
        target = stream.codec_context
        steps = [
            ("asetpts", f"PTS-{float(zero + self.start):f}/TB"),
            # Fills gaps with silence and drops what comes before 0, so the sound stays in step.
            ("aresample", f"{_SAMPLE_RATE}:async=1:first_pts=0"),
            *[("atempo", f"{float(self.speed) ** (1 / max(stages, 1))}")] * stages,
            ("aformat", f"sample_fmts={target.format.name}:channel_layouts={target.layout.name}"),
            ("abuffersink", None),
        ]
        if self.start < end < math.inf:
            steps.insert(2, ("atrim", f"end={float(end - self.start):f}"))
        graph = pyav().filter.Graph()
        source = graph.add_abuffer(
            sample_rate=frame.sample_rate,
            format=frame.format.name,
            layout=frame.layout.name,
            time_base=frame.time_base,
        )
        graph.link_nodes(source, *(graph.add(*step) for step in steps)).configure()
        return graph
