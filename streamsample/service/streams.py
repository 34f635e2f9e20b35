"""What the loops ask of a source and of a sink."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import msgspec

from streamsample.service.errors import BadEvent
from streamsample.service.events import Event, EventReader
from streamsample.service.records import Record

BATCH = 1_000  # the most messages that are read at once
PLAIN_BATCH = 250  # is decoded at once, and should stay in the processor's cache
PAUSE = 0.1  # seconds that a read waits for news, so that a stop is noticed


@dataclass(slots=True)
class Batch:
    """Messages in order. The other fields go by index."""

    messages: Iterable[Any] = ()
    where: Callable[[int], str] = str
    is_at_hand: bool = True  # so that it can be read ahead, with no wait for a live source
    rates: Sequence[bytes | None] | None = None  # a relay's header, unread
    times: Sequence[float] | None = None
    original: Callable[[int], Any] | None = None  # of a message that its source has decoded
    events: list[Event | BadEvent | None] | None = None  # if the source has had to read them


Lag = Mapping[tuple[str, int], int]
"""The messages that are not read yet, by topic and partition."""


class Reader(ABC):
    lag: Lag = MappingProxyType({})  # replaced and never changed, as other threads look at it

    @abstractmethod
    def read(self, most: int) -> Batch | None:
        """The next messages, none after a short wait, or None at the end."""

    @abstractmethod
    def position(self) -> Any:
        """Plain data from which a new reader goes on after the last batch."""

    def note_saved(self) -> None:  # noqa: B027
        """The position has been saved."""

    def close(self) -> None:  # noqa: B027
        pass


class Writer:
    """Hands records to a function. Subclasses write them somewhere."""

    def __init__(self, write: Callable[[Any], object]) -> None:
        self.write = write

    def flush(self) -> None:
        """Return once all that was written is safe."""

    def close(self) -> None:
        pass


class Stream(ABC):
    """A place that serves as a source and as a sink."""

    _kind: str  # names its position in a checkpoint

    @abstractmethod
    def _reader(self, position: Any, events: EventReader) -> Reader:
        """If `events` have ids, a stream of several parts must give its messages by time."""

    @abstractmethod
    def _writer(self) -> Writer: ...

    @abstractmethod
    def _overlaps(self, other: object) -> bool:
        """Whether what is written to `other` would be read from here."""


_encoder = msgspec.json.Encoder(enc_hook=lambda v: v.item() if hasattr(v, "item") else str(v))


def encode(record: Record) -> bytes:
    return _encoder.encode(record.to_dict())
