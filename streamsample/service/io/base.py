"""What a loop asks of a source and of a sink."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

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
        A checkpoint keeps one position for each name. By default it is that of the class.
    """

    name = ""
    lag: Lag = MappingProxyType({})  # replaced and never changed, as other threads look at it

    @abstractmethod
    def open(self, position: Any) -> None:
        """Get ready to go on from a saved `position`, which is None at the first start."""

    @abstractmethod
    def read(self, most: int) -> Iterable[Any] | Batch | None:
        """Up to `most` dicts, JSON texts or ``(x, y)`` pairs, or None at the end.

        If there are none now, return an empty list soon, so that the loop can stop and save.
        """

    @abstractmethod
    def position(self) -> Any:
        """A new value of built-in types, from which `open` goes on after all that has been read."""

    def committed(self) -> None:  # noqa: B027
        """The sinks are flushed, and any checkpoint is saved, up to the last `position`."""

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


class FunctionSink(Sink):
    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function

    def write(self, records: Sequence[Any]) -> None:
        for record in records:
            self._function(record)


class Place(ABC):
    """Describes a file or some topics. Any number of runs may read from it, or write to it."""

    @abstractmethod
    def _source(self, events: EventReader) -> Source:
        """If `events` have ids, a source of several parts must give its messages by time."""

    @abstractmethod
    def _sink(self) -> Sink: ...

    @abstractmethod
    def _overlaps(self, other: object) -> bool:
        """Whether what is written to `other` would be read from here."""
