"""A video file under way, which takes its name only once it is whole."""

import contextlib
import mmap
import shutil
import tempfile
from collections.abc import Callable, Iterator
from io import BytesIO
from pathlib import Path
from typing import IO, Any

from tf_flowops._core.files import naming, replacing
from tf_flowops.io._containers import pyav


class Muxer:
    """A PyAV container on a file that has no name, so that even a killed job leaves none behind.

    An exception that passes through FFmpeg is printed, lost, or crashes the process. So the file's
    errors are kept and raised afterwards, and `mux` and `close` belong on a thread that Ctrl-C
    does not reach.
    """

    def __init__(self, path: Path, file: IO[bytes], kind: str) -> None:
        self.path, self._file = path, _Quiet(file)
        # The index moves to the front, so that a browser plays the file while it arrives.
        options = {"movflags": "+faststart"} if kind in ("mp4", "mov") else {}
        self.container = pyav().open(
            self._file, "w", kind, container_options=options, io_open=self._file.reader
        )

    def mux(self, packet: Any) -> None:
        with self._checked():
            self.container.mux(packet)

    def close(self) -> None:
        with self._checked():
            self.container.close()

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self._file.failure:
                with naming(self.path):
                    raise self._file.failure


@contextlib.contextmanager
def unnamed_until_whole(path: Path) -> Iterator[IO[bytes]]:
    """Gives a file without a name, and then copies it to `path`."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, so it cannot become a clip")
    path.parent.mkdir(parents=True, exist_ok=True)
    with naming(path):
        file = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
    try:
        yield file
        with replacing(path, durable=True) as final:
            file.seek(0)
            shutil.copyfileobj(file, final)
    finally:
        with contextlib.suppress(OSError):  # on a full disk, closing repeats the first error
            file.close()


class _Quiet:
    """A file that keeps its first error to itself."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.failure: Exception | None = None

    @property
    def closed(self) -> bool:
        return self._file.closed

    def write(self, content: bytes) -> None:
        self._attempt(self._file.write, content)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._attempt(self._file.seek, offset, whence) or 0

    def tell(self) -> int:
        return self._attempt(self._file.tell) or 0

    def reader(self, *_: object) -> Any:
        self._attempt(self._file.flush)
        view = self._attempt(lambda: mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ))
        return BytesIO() if view is None else view

    def _attempt(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return None if self.failure else method(*arguments)
        except (OSError, ValueError) as error:
            self.failure = error
            return None
