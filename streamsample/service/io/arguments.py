"""From what a user gives as a source or a sink, to a `Source` or a `Sink`."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from streamsample.service.errors import SourceError
from streamsample.service.events import EventReader
from streamsample.service.io.base import (
    BatchSource,
    FunctionSink,
    Place,
    Sink,
    Source,
    Stop,
    UserSource,
)
from streamsample.service.io.iterable import IterableSource
from streamsample.service.io.jsonl import JsonLines
from streamsample.service.store.checkpoint import FilePath

TABLE_SUFFIXES = {".arrow", ".csv", ".feather", ".orc", ".parquet", ".pq", ".tsv", ".xls", ".xlsx"}

SourceLike = Source | Place | FilePath | Iterable[Any]
SinkLike = Sink | Place | FilePath | Callable[[Any], object]


def as_source(given: SourceLike, events: EventReader, stop: Stop, is_saved: bool) -> BatchSource:
    if isinstance(given, str | os.PathLike) and Path(given).suffix.lower() in TABLE_SUFFIXES:
        raise SourceError(
            f"{given} is named like a table, but a path must lead to JSON Lines; "
            "read it into a data frame, and give that as the source"
        )
    source = _as_place(given)
    if isinstance(source, Place):
        return source._source(events)
    if isinstance(source, Source):
        return UserSource(source)
    return IterableSource(source, stop, is_saved)


def open_sink(given: SinkLike | None, source: SourceLike, stack: ExitStack) -> Sink | None:
    """A sink that `stack` will close."""
    sink = _as_place(given)
    if sink is None:
        return None
    if isinstance(sink, Place):
        check_apart(sink, _as_place(source))
        sink = sink._sink()
    elif not isinstance(sink, Sink):
        if not callable(sink):
            raise TypeError(f"a sink must be a function, a path, Kafka or a Sink, got {sink!r:.80}")
        sink = FunctionSink(sink)
    stack.callback(sink.close)
    return sink


def check_apart(sink: Place, source: Any) -> None:
    if sink._overlaps(source):
        raise ValueError(f"{sink!r} is the source, so it cannot be a sink too")


def _as_place(given: Any) -> Any:
    return JsonLines(given) if isinstance(given, str | os.PathLike) else given
