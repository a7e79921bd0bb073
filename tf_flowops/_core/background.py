"""The one pipeline: work on other threads, in order and in bounded memory."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = min(8, len(os.sched_getaffinity(0)))
_PATIENCE = 1.0  # seconds, at the end, for a source that may never give its next item


def ahead(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int = WORKERS, room: int = 0
) -> Iterator[Result]:
    """`map`, for which one thread draws the items and `workers` others work ahead of the caller.

    A result comes as soon as it is ready, and an error of either kind of thread in its turn. Stages
    nest, and one with a single worker may keep state. At most `room` results wait or are under
    way, by default two more than the workers.
    """
    with contextlib.closing(Ahead(function, items, workers, room)) as results:
        del items  # so that a generator ends with the thread that draws it
        yield from results


class Ahead(Iterator[Result]):
    """`ahead`, with a look at the next result. It starts at once, and any thread may close it."""

    def __init__(
        self,
        function: Callable[[Any], Result],
        items: Iterable[Any],
        workers: int = WORKERS,
        room: int = 0,
    ) -> None:
        self._workers = ThreadPoolExecutor(workers, "tf_flowops")
        self._room, self._is_closed = threading.Semaphore(room or workers + 2), False
        self._drawn: queue.SimpleQueue[Future[Result]] = queue.SimpleQueue()
        self._head: Future[Result] | None = None
        self._drawer = threading.Thread(
            target=self._draw, name="tf_flowops", args=(function, iter(items)), daemon=True
        )
        self._drawer.start()

    def _draw(self, function: Callable[[Any], Result], items: Iterator[Any]) -> None:
        try:
            while self._room.acquire() and not self._is_closed:
                self._drawn.put(self._workers.submit(function, next(items)))
            raise StopIteration
        except BaseException as error:
            end: Future[Result] = Future()
            end.set_exception(error)
            self._drawn.put(end)
        del items  # which the error's traceback would keep

    def __next__(self) -> Result:
        head, self._head = self._head or self._drawn.get(), None
        if head.exception():  # so that the end stays the end
            self._head = head
        result = head.result()
        self._room.release()
        return result

    def peek(self, seconds: float | None) -> Result | None:
        """The next result, if there is one and its item is drawn within that time."""
        with contextlib.suppress(queue.Empty):
            self._head = self._head or self._drawn.get(timeout=seconds)
        return self._head.result() if self._head and not self._head.exception() else None

    def close(self) -> None:
        self._is_closed = True
        self._room.release()
        self._workers.shutdown(cancel_futures=True)
        self._drawer.join(_PATIENCE)
