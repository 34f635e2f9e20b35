"""Where scores and dead letters go."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from streamsample.core.targets import check_number
from streamsample.service.checkpoint import FilePath
from streamsample.service.errors import BadEvent, TooManyRejections
from streamsample.service.files import JsonLines
from streamsample.service.records import DeadLetter
from streamsample.service.streams import Stream, Writer

log = logging.getLogger(__package__)

MAX_REJECTIONS = 1_000

Sink = Stream | FilePath | Callable[[Any], object]


def as_stream(place: Any) -> Any:
    """A path stands for a JSON Lines file."""
    return JsonLines(place) if isinstance(place, str | os.PathLike) else place


def open_sink(sink: Sink | None, source: Any, stack: ExitStack) -> Writer | None:
    """A writer that `stack` will close."""
    place = as_stream(sink)
    if place is None:
        return None
    if callable(place):
        return Writer(place)
    if not isinstance(place, Stream):
        raise TypeError(f"a sink must be a function, a path or Kafka, got {sink!r:.80}")
    if place._overlaps(source):
        raise ValueError(f"{place!r} is the source, so it cannot be a sink too")
    writer = place._writer()
    stack.callback(writer.close)
    return writer


class Rejections:
    """Reports bad events, and stops a loop that meets nothing else."""

    def __init__(self, dead_letters: Writer | None, most_in_a_row: int | None) -> None:
        if most_in_a_row is not None:
            check_number(most_in_a_row, "max_rejections", whole=True)
        self.in_a_row = 0  # the loop resets it
        self._sink, self._most = dead_letters, most_in_a_row

    def report(self, error: BadEvent, position: str, message: Any) -> None:
        log.warning("Rejected %s: %s", position, error)
        if self._sink:
            self._sink.write(DeadLetter(str(error), position, message))
        self.in_a_row += 1
        if self.in_a_row == self._most:
            raise TooManyRejections(
                f"{self._most:,} events in a row were rejected, the last at {position}: {error}. "
                "Correct the set-up, or raise max_rejections; the next run reads them again."
            ) from error
