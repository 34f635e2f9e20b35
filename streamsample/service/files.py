"""JSON Lines files, as a source and as a sink."""

from __future__ import annotations

import codecs
import logging
import os
import time
from pathlib import Path
from typing import Any
from zlib import crc32

from streamsample.service.checkpoint import FilePath
from streamsample.service.errors import SourceError
from streamsample.service.events import MAX_BYTES, is_json
from streamsample.service.records import DeadLetter, Score
from streamsample.service.streams import PAUSE, Batch, Reader, Stream, Writer, encode

log = logging.getLogger(__package__)

BLOCK = 1 << 16
ENDINGS = (b"\n", b"\r")
EDGE = 256  # bytes before the offset, by which a followed file is seen to be overwritten


class JsonLines(Stream):
    """A UTF-8 file with one JSON object on each line. As a sink, it is appended to.

    Parameters
    ----------
    path
        The file. A checkpoint knows it by what has been read of it, so it may move or grow.
    follow
        At the end of the file, wait for more lines.
    allow_gaps
        If the file has been replaced, read the new one from its start instead of stopping.

    Examples
    --------
    >>> JsonLines("events.jsonl", follow=True)
    JsonLines('events.jsonl')
    """

    _kind = "file"

    def __init__(self, path: FilePath, *, follow: bool = False, allow_gaps: bool = False) -> None:
        self.path, self.follow, self.allow_gaps = Path(path), follow, allow_gaps

    def __repr__(self) -> str:
        return f"JsonLines({str(self.path)!r})"

    def _reader(self, position: Any, in_order: bool) -> Reader:
        return LineReader(self, position)

    def _writer(self) -> Writer:
        return LineWriter(self.path)

    def _overlaps(self, other: object) -> bool:
        return isinstance(other, JsonLines) and other.path.resolve() == self.path.resolve()


class LineReader(Reader):
    def __init__(self, source: JsonLines, position: dict[str, int] | None) -> None:
        self._source = source
        self._open(**position or {})

    def position(self) -> dict[str, int]:
        return {"offset": self._offset, "lines": self._lines, "crc": self._crc, "torn": self._torn}

    def close(self) -> None:
        self._file.close()

    def _open(self, offset: int = 0, lines: int = 0, crc: int = 0, torn: int = 0) -> None:
        path = self._source.path
        self._file = path.open("rb")
        self._offset, self._lines, self._crc = offset, lines, crc
        self._torn = torn  # the length of a broken last line that has been reported
        try:
            codecs.getincrementaldecoder("utf-8")().decode(self._file.read(2))
        except UnicodeDecodeError:
            self._file.close()
            raise SourceError(
                f"{path} is not UTF-8 text. Save it as that, not as UTF-16; or for a compressed "
                "file, give gzip.open(path) or the like as the source"
            ) from None
        if self._crc_between(0, offset, 0) == crc:
            self._edge = self._read_edge()
            return
        self._file.close()
        if not self._source.allow_gaps:
            raise SourceError(
                f"{path} does not start with the {lines:,} lines that have been read, so it was "
                "replaced or edited; restore it, or pass allow_gaps=True to read it from its start"
            )
        log.warning("%s was replaced; reading it from its start", path)
        self._open()

    def _crc_between(self, start: int, end: int, crc: int) -> int | None:
        self._file.seek(start)
        for at in range(start, end, BLOCK):
            crc = crc32(self._file.read(min(BLOCK, end - at)), crc)
        return crc if self._file.tell() == end else None

    def read(self, most: int) -> Batch | None:
        follow = self._source.follow
        if follow and self._read_edge() != self._edge:
            self._reopen()
        was_rotated = follow and self._was_rotated()  # asked first, so its last lines are read
        first, path = self._lines + 1, str(self._source.path)
        if lines := self._whole_lines(most) or self._last_line():
            return Batch(lines, lambda index: f"{path}:{first + index}")
        if not follow:
            return None
        if was_rotated:
            self._reopen()
        time.sleep(PAUSE)
        return Batch()

    def _reopen(self) -> None:
        self._file.close()
        self._open(**self.position())

    def _read_edge(self) -> bytes:
        self._file.seek(max(self._offset - EDGE, 0))
        return self._file.read(min(self._offset, EDGE))

    def _whole_lines(self, most: int) -> list[bytes]:
        for size in (BLOCK, MAX_BYTES + 2):
            self._file.seek(self._offset)
            block = self._file.read(size)
            lines = block.splitlines(keepends=True)
            at_end = len(block) < size and not self._source.follow
            if lines and not block.endswith(ENDINGS if at_end else b"\n"):
                lines.pop()  # it goes on, if only with the LF of a CRLF
            if lines:
                del lines[most:]
                self._pass(b"".join(lines), len(lines))
                return lines
        return self._long_line(block) if len(block) > MAX_BYTES else []

    def _long_line(self, start: bytes) -> list[bytes]:
        """Step over a line that is past the limit, without ever holding all of it."""
        while (rest := self._file.readline(BLOCK)) and not rest.endswith(b"\n"):
            pass
        if not rest:
            return []
        end = self._file.tell()
        self._crc = self._crc_between(self._offset, end, self._crc) or 0
        self._offset, self._lines, self._torn = end, self._lines + 1, 0
        self._edge = self._read_edge()
        return [start]

    def _last_line(self) -> list[bytes]:
        """A line with no ending. If it is broken its writer may finish it, so it is not passed."""
        self._file.seek(self._offset)
        line = self._file.read(MAX_BYTES + 2)
        if self._source.follow or len(line) in (0, self._torn):
            return []
        if is_json(line):
            self._pass(line, 0)
        else:
            self._torn = len(line)
        return [line]

    def _pass(self, data: bytes, lines: int) -> None:
        self._offset += len(data)
        self._lines += lines
        self._crc, self._torn = crc32(data, self._crc), 0
        self._edge = (self._edge + data[-EDGE:])[-EDGE:]

    def _was_rotated(self) -> bool:
        try:
            now = self._source.path.stat()
        except FileNotFoundError:  # in the middle of a rotation
            return False
        return not os.path.samestat(now, os.fstat(self._file.fileno()))


class LineWriter(Writer):
    def __init__(self, path: Path) -> None:
        self._file = path.open("ab")
        self._is_on_disk = path.is_file()  # not a terminal, a pipe or the null device
        if self._is_on_disk and self._file.tell():
            with path.open("rb") as written:
                written.seek(-1, os.SEEK_END)
                if written.read() != b"\n":  # cut short by a crash; keep the next line apart
                    self._file.write(b"\n")
        super().__init__(self._append)

    def _append(self, record: Score | DeadLetter) -> None:
        self._file.write(encode(record) + b"\n")
        self._file.flush()  # a reader is waiting for this score

    def flush(self) -> None:
        if self._is_on_disk:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
