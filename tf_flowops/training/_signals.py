"""Holds back Ctrl-C and SIGTERM until a run has written its checkpoint."""

import signal
import sys
import threading
from typing import Any

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class HeldSignals:
    """A context that notes the first signal in `received`. A second one acts at once."""

    def __init__(self) -> None:
        self.received: signal.Signals | None = None
        self._handlers: dict[signal.Signals, Any] = {}

    def __enter__(self) -> "HeldSignals":
        if threading.current_thread() is threading.main_thread():
            for each in SIGNALS:
                if signal.getsignal(each) != signal.SIG_IGN:
                    self._handlers[each] = signal.signal(each, self._note) or signal.SIG_DFL
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _note(self, number: int, _: object) -> None:
        self.received = signal.Signals(number)
        self.__exit__()

    def deliver(self) -> None:
        """Lets the signal act, except that the program ends in good order where it would die."""
        if self.received and signal.getsignal(self.received) == signal.SIG_DFL:
            sys.exit(128 + self.received)
        if self.received:
            signal.raise_signal(self.received)
