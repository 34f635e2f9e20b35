"""JSON Lines files, as a source and as a sink."""

import codecs
import logging
import os
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO
from zlib import crc32

from streamsample._utils.disk import sync
from streamsample.service.errors import BadEvent, SourceError
from streamsample.service.events import MAX_BYTES, EventReader, decode
from streamsample.service.io.base import PAUSE, Batch, BatchSource, Place, Sink
from streamsample.service.records import Record, json_encoder
from streamsample.service.store.checkpoint import FilePath

log = logging.getLogger("streamsample.service")

BLOCK = 1 << 15
ENDINGS = (b"\n", b"\r")
EDGE = 256  # bytes before the offset, by which a followed file is seen to be overwritten


class JsonLines(Place):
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

    def __init__(self, path: FilePath, *, follow: bool = False, allow_gaps: bool = False) -> None:
        self.path = Path(path)
        self.follow = follow
        self.allow_gaps = allow_gaps

    def __repr__(self) -> str:
        return f"JsonLines({str(self.path)!r})"

    def _source(self, events: EventReader) -> BatchSource:
        return LineSource(self.path, self.follow, self.allow_gaps)

    def _sink(self) -> Sink:
        return LineSink(self.path)

    def _overlaps(self, other: object) -> bool:
        return isinstance(other, JsonLines) and other.path.resolve() == self.path.resolve()


class LineSource(BatchSource):
    """Reads from a saved position, and notices if the file is no longer the same."""

    name = "file"

    def __init__(self, path: Path, follow: bool, allow_gaps: bool) -> None:
        self._path = path
        self._follow = follow
        self._allow_gaps = allow_gaps
        self._successors: deque[tuple[BinaryIO, bool]] = deque()  # and whether after a rotation

    def open(self, position: dict[str, int] | None) -> None:
        self._start(self._path.open("rb"), position or {}, is_rotation=False)

    def position(self) -> dict[str, int]:
        return {"offset": self._offset, "lines": self._lines, "crc": self._crc, "torn": self._torn}

    def close(self) -> None:
        self._file.close()
        for file, _ in self._successors:
            file.close()

    def _start(self, file: BinaryIO, position: dict[str, int], is_rotation: bool) -> None:
        """Go on from the position if the file starts with what has been read."""
        self._file = file
        self._offset = position.get("offset", 0)
        self._lines = position.get("lines", 0)
        self._crc = position.get("crc", 0)
        self._torn = position.get("torn", 0)  # the length of a broken last line, once reported
        try:
            file.seek(0)
            codecs.getincrementaldecoder("utf-8")().decode(file.read(2))
        except UnicodeDecodeError:
            file.close()
            raise SourceError(
                f"{self._path} is not UTF-8 text. Save it as that, not as UTF-16; or for a "
                "compressed file, give gzip.open(path) or the like as the source"
            ) from None
        if self._crc_between(0, self._offset, 0) == self._crc:
            self._edge = self._read_edge()
            return
        if is_rotation:
            log.info("%s was rotated; reading the new file", self._path)
        elif self._allow_gaps:
            log.warning("%s was replaced; reading it from its start", self._path)
        else:
            file.close()
            raise SourceError(
                f"{self._path} does not start with the {self._lines:,} lines that have been read, "
                "so it was replaced or edited; restore it, or pass allow_gaps=True to read it from "
                "its start"
            )
        self._start(file, {}, is_rotation)

    def _crc_between(self, start: int, end: int, crc: int) -> int | None:
        self._file.seek(start)
        for at in range(start, end, BLOCK):
            crc = crc32(self._file.read(min(BLOCK, end - at)), crc)
        return crc if self._file.tell() == end else None

    def read(self, most: int) -> Batch | None:
        if self._follow and self._read_edge() != self._edge:
            self._start(self._file, self.position(), is_rotation=False)
        is_complete = not self._follow or self._has_been_left()  # first, so its last lines are read
        first = self._lines + 1
        path = str(self._path)
        if lines := self._whole_lines(most, is_complete) or (is_complete and self._last_line()):
            return Batch(lines, lambda index: f"{path}:{first + index}", lines.__getitem__)
        if not self._follow:
            return None
        if is_complete:
            self._file.close()
            successor, is_rotation = self._successors.popleft()
            self._start(successor, self.position(), is_rotation)
            return self.read(most)
        time.sleep(PAUSE)
        return Batch()

    def _has_been_left(self) -> bool:
        """Whether the file's writer has gone on to a new one. It may be long in reopening a log."""
        newest = os.fstat((self._successors[-1][0] if self._successors else self._file).fileno())
        try:
            if not os.path.samestat(self._path.stat(), newest):
                # Opened now, in case of another rotation. A file with no name left was replaced.
                self._successors.append((self._path.open("rb"), newest.st_nlink > 0))
        except FileNotFoundError:  # in the middle of a rotation
            pass
        return any(os.fstat(file.fileno()).st_size for file, _ in self._successors)

    def _read_edge(self) -> bytes:
        self._file.seek(max(self._offset - EDGE, 0))
        return self._file.read(min(self._offset, EDGE))

    def _whole_lines(self, most: int, is_complete: bool) -> list[bytes]:
        for size in (BLOCK, MAX_BYTES + 2):
            self._file.seek(self._offset)
            block = self._file.read(size)
            lines = block.splitlines(keepends=True)
            at_end = len(block) < size and is_complete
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
        self._offset = end
        self._lines += 1
        self._torn = 0
        self._edge = self._read_edge()
        return [start]

    def _last_line(self) -> list[bytes]:
        """A line with no ending. If it is broken its writer may finish it, so it is not passed."""
        self._file.seek(self._offset)
        line = self._file.read(MAX_BYTES + 2)
        if len(line) in (0, self._torn):
            return []
        if _is_json(line):
            self._pass(line, 0)
        else:
            self._torn = len(line)
        return [line]

    def _pass(self, data: bytes, lines: int) -> None:
        self._offset += len(data)
        self._lines += lines
        self._crc = crc32(data, self._crc)
        self._torn = 0
        self._edge = (self._edge + data[-EDGE:])[-EDGE:]


class LineSink(Sink):
    """Appends whole lines."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)  # a reader is waiting for each score
        self._is_on_disk = path.is_file()  # not a terminal, a pipe or the null device
        if self._is_on_disk and self._file.tell():
            with path.open("rb") as written:
                written.seek(-1, os.SEEK_END)
                if written.read() != b"\n":  # cut short by a power cut; keep the next line apart
                    self._file.write(b"\n")

    def write(self, records: Sequence[Record]) -> None:
        lines = json_encoder.encode_lines([record.to_dict() for record in records])
        written = 0
        try:
            while written < len(lines):
                written += self._file.write(lines[written:])
        except OSError:
            torn = written - (lines.rfind(b"\n", 0, written) + 1)
            if torn and self._is_on_disk:  # the disk has filled up in mid-line
                self._file.truncate(self._file.tell() - torn)
            raise

    def flush(self) -> None:
        if self._is_on_disk:
            sync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


def _is_json(message: bytes) -> bool:
    """Whether a line that has no ending yet is whole all the same."""
    try:
        decode(message)
    except BadEvent:
        return False
    return True
