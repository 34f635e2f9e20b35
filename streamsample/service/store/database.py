"""An SQLite database that is read row by row, and written in a few large transactions."""

from __future__ import annotations

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from streamsample.service.errors import CheckpointError
from streamsample.service.store import rows

Changes = Callable[[sqlite3.Connection], None]
"""Makes the changes of one transaction, through the functions in `rows`."""

PAGE_SIZE = 65_536  # random ids are written much faster than with SQLite's 4,096
CACHE_KIB = 64_000


def connect(target: str, uri: bool = False) -> sqlite3.Connection:
    """A connection that starts no transactions of its own, for any one thread at a time."""
    return sqlite3.connect(target, isolation_level=None, check_same_thread=False, uri=uri)


def tune(connection: sqlite3.Connection) -> sqlite3.Connection:
    connection.executescript(f"PRAGMA page_size = {PAGE_SIZE}; PRAGMA cache_size = -{CACHE_KIB}")
    return connection


def transact(connection: sqlite3.Connection, changes: Changes) -> None:
    """Make all of the changes, or none."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        changes(connection)


class Database:
    """A temporary database. SQLite leaves no file behind, even if the process is killed."""

    name = "the join's temporary database"

    def __init__(self) -> None:
        self._reader: sqlite3.Connection | None = None  # until there is something to read
        self._reading = threading.Lock()

    @property
    def is_bound_to_process(self) -> bool:
        """SQLite's connections must not be carried across a fork."""
        return self._reader is not None

    def query(self, sql: str, parameter: int) -> list[Any]:
        if self._reader is None:
            return []
        self._reading.acquire()  # a third of the cost of `with`
        try:
            return self._cursor.execute(sql, (parameter,)).fetchall()
        except sqlite3.ProgrammingError as error:
            raise CheckpointError(f"{self.name} has been closed, and its join with it") from error
        except sqlite3.Error as error:
            raise CheckpointError(f"cannot read {self.name}: {error}") from error
        finally:
            self._reading.release()

    def write(self, changes: Changes) -> None:
        try:
            self._write(changes)
        except (sqlite3.Error, OSError) as error:
            raise CheckpointError(f"cannot write {self.name}: {error}") from error

    def _write(self, changes: Changes) -> None:
        if self._reader is None:
            connection = tune(connect(""))
            rows.prepare(connection, digest=0)
            transact(connection, changes)
            self._read_through(connection)
            return
        with self._writing():
            transact(self._reader, changes)

    def _read_through(self, connection: sqlite3.Connection) -> None:
        connection.execute("BEGIN")  # one transaction for all the reads halves the cost of each
        self._cursor = connection.cursor()
        self._reader = connection

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """Meanwhile, each read is a transaction of its own, and so holds nothing back."""
        assert self._reader
        with self._reading:
            self._reader.rollback()
        try:
            yield
        finally:
            with self._reading:
                self._reader.execute("BEGIN")

    def close(self) -> None:
        if self._reader:
            self._reader.close()
