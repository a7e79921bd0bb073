"""What the terminal sees of a job, and how the job stops."""

import contextlib
import signal
import sys
import threading
import warnings
from collections.abc import Iterator

from tqdm import tqdm


@contextlib.contextmanager
def plain_warnings() -> Iterator[None]:
    """Shows each warning as one line, above any progress bar."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, *_, **__: tqdm.write(f"tf-flowops: {text}", sys.stderr)
        yield


@contextlib.contextmanager
def progress_bar(pairs: int) -> Iterator[tqdm]:
    """For about that many pairs. Meanwhile SIGTERM tidies up, as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, before)
        # The delay keeps the bar away from a job that is refused.
        bar = tqdm(total=pairs or None, unit="pair", delay=0.1, smoothing=0.1, disable=pairs == 1)
        yield stack.enter_context(bar)
        bar.total = bar.n
