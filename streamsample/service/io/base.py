"""What a loop asks of a source and of a sink, and how it is asked to stop."""

import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from time import sleep
from types import MappingProxyType
from typing import Any, Self

from streamsample.service.events import EventReader

PAUSE = 0.1  # seconds that a read waits for news, so that a stop is noticed

Lag = Mapping[tuple[str, int], int]
"""The messages that are not read yet, by topic and partition."""


class Source(ABC):
    """A queue of your own, whose position is saved in the checkpoint with the model.

    `run` calls `open` once, then `read` and `position` in turns, and `close` at the end. So after
    a crash, each message is learned exactly once, if the queue can go back to a position.

    Attributes
    ----------
    name
        Give each queue its own, and keep it, since a checkpoint has one position for each name.
    """

    name: str

    @abstractmethod
    def open(self, position: Any) -> None:
        """Get ready to go on from a saved `position`, which is None at the first start."""

    @abstractmethod
    def read(self, most: int) -> Iterable[Any] | None:
        """Up to `most` dicts, JSON texts or ``(x, y)`` pairs, or None at the end.

        If the queue is empty now, return an empty list soon, so that the loop can stop and save.
        """

    @abstractmethod
    def position(self) -> Any:
        """A value of built-in types, from which `open` goes on after all that has been read."""

    def committed(self, position: Any) -> None:  # noqa: B027
        """No run will need the messages before this `position` again, so they may be deleted."""

    def close(self) -> None:  # noqa: B027
        """Let go of the queue."""


class Sink(ABC):
    """A place of your own for scores, corrections or dead letters.

    `run` calls `flush` before each save, so after a crash each record has come at least once.
    """

    @abstractmethod
    def write(self, records: Sequence[Any]) -> None:
        """Send some records on their way. Each has a ``to_dict()``, for JSON."""

    def flush(self) -> None:  # noqa: B027
        """Return once all that was written is safe, or raise."""

    def close(self) -> None:  # noqa: B027
        """Let go of the place, at the end of a run."""


@dataclass(slots=True)
class Batch:
    """What our own sources read: messages, and by index where each is and how it came."""

    messages: Iterable[Any] = ()
    where: Callable[[int], str] = str
    original: Callable[[int], Any] = str
    is_live: bool = False  # the next message may be long in coming, so no score waits for it

    def __iter__(self) -> Iterator[Any]:
        return iter(self.messages)


class BatchSource(Source):
    """A source as the loop reads it."""

    lag: Lag = MappingProxyType({})  # replaced and never changed, as other threads look at it

    @abstractmethod
    def read(self, most: int) -> Batch | None: ...


class UserSource(BatchSource):
    """Numbers the messages of a user's source, so that a message's place outlasts a restart."""

    def __init__(self, source: Source) -> None:
        if not isinstance(getattr(source, "name", None), str):
            raise TypeError(
                f"{type(source).__name__} needs a name, under which its position is saved; "
                "give the class or the object a text attribute `name`"
            )
        self.name = f"source {source.name}"
        self._source = source
        self._count = 0

    def open(self, position: Any) -> None:
        self._count, own = position or (0, None)
        self._source.open(deepcopy(own))

    def read(self, most: int) -> Batch | None:
        if (read := self._source.read(most)) is None:
            return None
        if not (messages := list(read)):
            sleep(PAUSE / 10)
        start = self._count
        self._count += len(messages)
        return Batch(messages, lambda i: f"{self._source.name}:{start + i}", messages.__getitem__)

    def position(self) -> tuple[int, Any]:
        return self._count, deepcopy(self._source.position())  # it may go on to change its own

    def committed(self, position: Any) -> None:
        self._source.committed(deepcopy(position[1]))

    def close(self) -> None:
        self._source.close()


class FunctionSink(Sink):
    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def write(self, records: Sequence[Any]) -> None:
        for record in records:
            self._function(record)


class Place(ABC):
    """Describes a file or some topics. Any number of runs may read from it, or write to it."""

    @abstractmethod
    def _source(self, events: EventReader) -> BatchSource:
        """If `events` have ids, a source of several parts must give its messages by time."""

    @abstractmethod
    def _sink(self) -> Sink: ...

    @abstractmethod
    def _overlaps(self, other: object) -> bool:
        """Whether what is written to `other` would be read from here."""


class Interrupted(BaseException):
    """Wakes a loop that is blocked in the user's iterator."""


class Stop:
    """Turns SIGTERM and Ctrl-C into a request that a loop grants between two batches.

    It listens inside a `with` block. A second signal has its usual effect.
    """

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
