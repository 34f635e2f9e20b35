"""JSON Lines files, as a source and as a sink."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from streamsample.service.events import EventReader
from streamsample.service.line_reader import LineReader
from streamsample.service.line_writer import LineWriter
from streamsample.service.store.checkpoint import FilePath
from streamsample.service.streams import Reader, Stream, Writer


class JsonLines(Stream):
    """A UTF-8 file with one JSON object on each line. As a sink, it is appended to.

    Parameters
    ----------
    path
        The file. A checkpoint knows it by what has been read of it, so it may move or grow.
    follow
        At the end of the file, wait for more lines. If it is rotated by renaming, read it to its
        end, and then the new one.
    allow_gaps
        If the file has been replaced, read the new one from its start instead of stopping.

    Examples
    --------
    >>> JsonLines("events.jsonl", follow=True)
    JsonLines('events.jsonl')
    """

    _kind = "file"

    def __init__(self, path: FilePath, *, follow: bool = False, allow_gaps: bool = False) -> None:
        self.path = Path(path)
        self.follow = follow
        self.allow_gaps = allow_gaps

    def __repr__(self) -> str:
        return f"JsonLines({str(self.path)!r})"

    def _reader(self, position: Any, events: EventReader) -> Reader:
        return LineReader(self.path, position, self.follow, self.allow_gaps)

    def _writer(self) -> Writer:
        return LineWriter(self.path)

    def _overlaps(self, other: object) -> bool:
        return isinstance(other, JsonLines) and other.path.resolve() == self.path.resolve()
