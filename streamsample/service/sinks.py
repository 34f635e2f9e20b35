"""Where scores, corrections and dead letters go."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from streamsample.service.files import JsonLines
from streamsample.service.store.checkpoint import FilePath
from streamsample.service.streams import Stream, Writer

Sink = Stream | FilePath | Callable[[Any], object]


def as_stream(place: Any) -> Any:
    """A path stands for a JSON Lines file."""
    return JsonLines(place) if isinstance(place, str | os.PathLike) else place


def check_apart(sink: Stream, source: Any) -> None:
    if sink._overlaps(source):
        raise ValueError(f"{sink!r} is the source, so it cannot be a sink too")


def open_sink(sink: Sink | None, source: Any, stack: ExitStack) -> Writer | None:
    """A writer that `stack` will close."""
    place = as_stream(sink)
    if place is None:
        return None
    if callable(place):
        return Writer(place)
    if not isinstance(place, Stream):
        raise TypeError(f"a sink must be a function, a path or Kafka, got {sink!r:.80}")
    check_apart(place, source)
    writer = place._writer()
    stack.callback(writer.close)
    return writer
