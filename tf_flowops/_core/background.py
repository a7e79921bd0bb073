"""Reading and writing on other threads, in order and in bounded memory."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

WORKERS = min(8, len(os.sched_getaffinity(0)))
_IN_FLIGHT = WORKERS + 2


def ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, for which one thread draws the items and several others work ahead of the caller.

    An error of either is raised in its turn, after all the results before it.
    """
    with ThreadPoolExecutor(WORKERS) as workers, ThreadPoolExecutor(1) as drawer:
        started = (workers.submit(function, item) for item in items)

        def draw() -> Future[Future[Result] | None]:
            return drawer.submit(lambda: next(started, None))

        waiting = collections.deque(draw() for _ in range(_IN_FLIGHT))
        while work := waiting.popleft().result():
            waiting.append(draw())
            yield work.result()


@contextlib.contextmanager
def behind(workers: int = WORKERS) -> Iterator[Callable[..., Future[Any]]]:
    """Gives `submit(function, *arguments)`, which waits while too many calls are unfinished.

    The error of a call is raised by a later `submit`, or on leaving. Leaving waits for all calls.
    """
    unfinished: collections.deque[Future[Any]] = collections.deque()
    with ThreadPoolExecutor(workers) as pool:

        def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
            if len(unfinished) == _IN_FLIGHT:
                unfinished.popleft().result()
            unfinished.append(pool.submit(function, *arguments))
            return unfinished[-1]

        yield submit
    for call in unfinished:
        call.result()
