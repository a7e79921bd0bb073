"""Carries a video's sound over to a new video."""

import contextlib
import heapq
import math
import warnings
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from tf_flowops.io._containers import demux, open_container, origin, pyav, seek
from tf_flowops.io._filters import Chain, Step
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
        if not self.video.has_sound:
            yield iter(())
            return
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
        tags = {name.lower(): value for name, value in track.metadata.items()}
        tags.setdefault("title", tags.get("name"))  # as MP4 calls it
        stream.metadata.update(
            {name: tags[name] for name in ("language", "title") if tags.get(name)}
        )
        stream.disposition = track.disposition  # such as the default track, or a commentary
        return packets

    def _copied(self, track: Any, stream: Any) -> Iterator[Any]:
        shift = round(origin(track.container) / track.time_base)
        for packet in track.container.demux(track):
            if packet.size and not packet.is_corrupt:
                packet.pts = packet.dts = packet.pts - shift
                packet.stream = stream
                yield packet

    def _encoded(self, track: Any, stream: Any) -> Iterator[Any]:
        target, samples = stream.codec_context, 0
        kind = f"sample_fmts={target.format.name}:channel_layouts={target.layout.name}"
        # A chain of its own, which starts afresh where a broadcast changes its channels or rate.
        alike = Chain(("aformat", f"{kind}:sample_rates={_SAMPLE_RATE}"), ("asettb", "1/sr"))
        for frame in Chain(*self._timing(track), ("aformat", kind))(alike(self._decoded(track))):
            frame.pts, frame.time_base = samples, Fraction(1, _SAMPLE_RATE)
            samples += frame.samples
            yield from stream.encode(frame)
        yield from stream.encode(None)

    def _decoded(self, track: Any) -> Iterator[Any]:
        """The track's frames up to the end."""
        seek(track.container, track, self.start - 1)
        zero, time = origin(track.container), Fraction(0)
        for packet in demux(track.container):
            if packet.stream.index != track.index:
                continue
            if packet.pts is not None:
                time = packet.pts * packet.time_base - zero
            if time >= self.video.end:
                break
            try:
                yield from packet.decode()
            except pyav().InvalidDataError:
                if time > self.start:
                    self.video.report_damage(float(time))

    def _timing(self, track: Any) -> list[Step]:
        zero, end = origin(track.container), self.video.end
        if track.container.format.name.startswith("mov") and track.duration:
            # The decoder also gives the padding of the last packet.
            end = min(end, ((track.start_time or 0) + track.duration) * track.time_base - zero)
        # atempo keeps the pitch, and goes no lower than half speed.
        stages = math.ceil(abs(math.log2(self.speed)))
        steps = [
            ("asetpts", f"PTS-{float(zero + self.start):f}/TB"),
            # Fills gaps with silence and drops what comes before 0, so the sound stays in step.
            ("aresample", f"{_SAMPLE_RATE}:async=1:first_pts=0"),
            *[("atempo", f"{float(self.speed) ** (1 / max(stages, 1))}")] * stages,
        ]
        if self.start < end < math.inf:
            steps.insert(2, ("atrim", f"end={float(end - self.start):f}"))
        return steps
