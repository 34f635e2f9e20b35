"""Appends records to a file, in whole lines."""

from __future__ import annotations

import os
from pathlib import Path

from streamsample._utils.disk import sync
from streamsample.service.records import Record
from streamsample.service.streams import Writer, encode


class LineWriter(Writer):
    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)  # a reader is waiting for each score
        self._is_on_disk = path.is_file()  # not a terminal, a pipe or the null device
        if self._is_on_disk and self._file.tell():
            with path.open("rb") as written:
                written.seek(-1, os.SEEK_END)
                if written.read() != b"\n":  # cut short by a power cut; keep the next line apart
                    self._file.write(b"\n")
        super().__init__(self._append)

    def _append(self, record: Record) -> None:
        line = encode(record) + b"\n"
        written = 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            if written and self._is_on_disk:  # the disk has filled up in mid-line
                self._file.truncate(self._file.tell() - written)
            raise

    def flush(self) -> None:
        if self._is_on_disk:
            sync(self._file.fileno())

    def close(self) -> None:
        self._file.close()
