"""Chains of FFmpeg's filters, for pictures and for sound."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from tf_flowops.io._containers import pyav

Step: TypeAlias = tuple[str, str]  # a filter's name and its options


class Chain:
    """Filters for one thread. They are set up for the first frame, and again if its kind changes.

    Args:
        threads: how many FFmpeg may use for one frame, or 0 for all.
    """

    def __init__(self, *steps: Step, threads: int = 0) -> None:
        self._steps, self._threads = steps, threads
        self._source: Step | None = None
        self._graph: Any = None

    def push(self, frame: Any) -> list[Any]:
        """The frames that are ready after this one. None ends the input."""
        source, ready = frame and _source(frame), []
        if source != self._source:
            if self._source:
                ready = self._through(None)
            self._source, self._graph = source, source and self._new_graph(source)
        return ready + self._through(frame) if frame else ready

    def __call__(self, frames: Iterable[Any]) -> Iterator[Any]:
        """All of `frames`, filtered. An error of theirs comes after the frames before it."""
        try:
            for frame in frames:
                yield from self.push(frame)
        except Exception:
            with contextlib.suppress(pyav().FFmpegError):
                yield from self.push(None)
            raise
        yield from self.push(None)

    def _new_graph(self, source: Step) -> Any:
        graph = pyav().filter.Graph()
        graph.threads = self._threads
        nodes = [graph.add(*step) for step in (source, *self._steps)]
        graph.link_nodes(*nodes, graph.add(f"{source[0]}sink")).configure()
        return graph

    def _through(self, frame: Any) -> list[Any]:
        av, ready = pyav(), []
        with contextlib.suppress(av.BlockingIOError, av.EOFError):
            self._graph.push(frame)
            while True:
                ready.append(self._graph.pull())
        return ready


def _source(frame: Any) -> Step:
    shared = f"time_base={frame.time_base or 1}"
    if isinstance(frame, pyav().AudioFrame):
        kind = f"sample_fmt={frame.format.name}:channel_layout={frame.layout.name}"
        return "abuffer", f"{shared}:{kind}:sample_rate={frame.sample_rate}"
    kind = f"pix_fmt={frame.format.name}:colorspace={frame.colorspace}:range={frame.color_range}"
    return "buffer", f"{shared}:{kind}:video_size={frame.width}x{frame.height}"
