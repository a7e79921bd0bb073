"""Keeps the reader, the device and the copies all busy at once."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import tensorflow as tf

_MOST_UNDER_WAY = 4


def overlapped(items: Iterable[Any], device: str, *stages: Callable[[Any], Any]) -> Iterator[Any]:
    """Passes each item through the stages, each of which has a thread and works in order.

    `items` is read in the caller's thread. If that raises, the earlier results come first.
    """

    def advance(stage: Callable[[Any], Any], before: Future[Any]) -> Any:
        with tf.device(device):
            return stage(before.result())

    with contextlib.ExitStack() as stack:
        threads = [ThreadPoolExecutor(1, "tf_flowops") for _ in stages]
        for thread in threads:
            stack.callback(thread.shutdown, cancel_futures=True)
        under_way: collections.deque[Future[Any]] = collections.deque()
        # The first item goes alone. TensorFlow numbers its traces by a counter that all threads
        # advance, and XLA's cache finds a program only under the same number.
        room, failure, remaining = 1, None, iter(items)
        while True:
            future: Future[Any] = Future()
            try:
                future.set_result(next(remaining))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            for thread, stage in zip(threads, stages, strict=True):
                future = thread.submit(advance, stage, future)
            under_way.append(future)
            while under_way and (len(under_way) >= room or under_way[0].done()):
                yield under_way.popleft().result()
            room = _MOST_UNDER_WAY
        while under_way:
            yield under_way.popleft().result()
        if failure:
            raise failure
