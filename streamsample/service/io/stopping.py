"""Turns SIGTERM and Ctrl-C into a request that a loop grants between two batches."""

import signal
import threading
from typing import Any, Self


class Interrupted(BaseException):
    """Wakes a loop that is blocked in the user's iterator."""


class Stop:
    """Listens for signals inside a `with` block. A second signal has its usual effect."""

    def __init__(self, event: threading.Event | None = None) -> None:
        self.blocked = False
        self.event = event
        self.is_signalled = False
        self._handlers: dict[int, Any] = {}

    @property
    def requested(self) -> bool:
        return self.is_signalled or (self.event is not None and self.event.is_set())

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():  # Python's rule for signals
            for number in (signal.SIGINT, signal.SIGTERM):
                self._handlers[number] = signal.signal(number, self._on_signal) or signal.SIG_DFL
        return self

    def __exit__(self, *_: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    def _on_signal(self, *_: object) -> None:
        self.is_signalled = True
        self.__exit__()
        if self.blocked:
            raise Interrupted
