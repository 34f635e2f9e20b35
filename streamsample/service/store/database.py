"""An SQLite database that is read row by row, and written in a few large transactions.

Its tables change only through `put`, `delete` and `move`, which keep their digest up to date:

    digest = Σ over the rows of all the tables (a hash of the row)

SQLite cannot tell pages of one save from those of another, as when a backup meets the log of a
later run. A save stores the digest in its state, so the tables are of that save if they add up to
it. Since it is a sum, a save hashes only the rows that it changes.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from sqlite3 import Connection
from typing import Any, NamedTuple
from zlib import crc32

from streamsample.service.errors import CheckpointError

Changes = Callable[[sqlite3.Connection], None]
"""Makes the changes of one transaction, through `put`, `delete` and `move`."""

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
            prepare(connection, digest=0)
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


MOST_VARIABLES = 999  # in one statement, before SQLite 3.32
PRIME = 2**31 - 1  # no product of two remainders overflows, nor a sum of 2^32 of them


class Layout(NamedTuple):
    key: str
    others: tuple[str, ...]
    content: str  # SQL for a whole number that stands for the other columns

    @property
    def digest(self) -> str:
        """SQL for the digest of the selected rows. The hash is part of the checkpoint's format."""
        hash = f"({self.key} % {PRIME} + 1) * (({self.content}) % {PRIME}) % {PRIME}"
        return f"ifnull(sum({hash}), 0)"


BLOCKS = Layout("n", ("rows",), "crc32(rows)")
IDS = Layout(
    "key",
    ("kind", "seq", "since REAL", "code"),
    f"(seq * 16411 + code) * 16411 + kind + CAST(since AS INTEGER) % {PRIME} * 3",
)
QUEUES = ("queue", "inherited", "quarantine", "scores")
TABLES = dict.fromkeys(QUEUES, BLOCKS) | {"ids": IDS, "old_ids": IDS}

Parameters = Sequence[Any] | Mapping[str, Any]


def prepare(connection: Connection, digest: int) -> None:
    """Let a connection change the tables, which now have this digest."""
    for name, layout in TABLES.items():
        columns = f"{layout.key} INTEGER PRIMARY KEY, {', '.join(layout.others)}"
        connection.execute(f"CREATE TABLE IF NOT EXISTS {name} ({columns})")
    connection.create_function("crc32", 1, crc32)
    # In a table, so that a transaction that is rolled back takes its part of the sum with it.
    connection.execute("CREATE TEMP TABLE digest AS SELECT ? AS value", (digest,))


def kept_digest(connection: Connection) -> int:
    [(digest,)] = connection.execute("SELECT value FROM digest")
    return digest


def computed_digest(connection: Connection) -> int:
    """From all the rows. A file of an earlier format lacks a table."""
    connection.create_function("crc32", 1, crc32)
    names = TABLES.keys() & chain.from_iterable(
        connection.execute("SELECT name FROM sqlite_master")
    )
    queries = (f"SELECT {TABLES[name].digest} FROM {name}" for name in names)
    return sum(connection.execute(query).fetchone()[0] for query in queries)


def put(connection: Connection, table: str, rows: Iterable[Sequence[Any]]) -> None:
    """Add rows, or replace those with their keys. A statement for each takes far longer."""
    layout = TABLES[table]
    width = 1 + len(layout.others)
    rows = iter(rows)
    while chunk := list(islice(rows, MOST_VARIABLES // width)):
        keys = [row[0] for row in chunk]
        with_keys = f"{layout.key} IN {_places(len(keys))}"
        places = ", ".join([_places(width)] * len(chunk))
        _count(connection, "-", table, with_keys, keys)
        connection.execute(f"REPLACE INTO {table} VALUES {places}", [*chain.from_iterable(chunk)])
        _count(connection, "+", table, with_keys, keys)


def delete(connection: Connection, table: str, where: str, parameters: Parameters) -> None:
    _count(connection, "-", table, where, parameters)
    connection.execute(f"DELETE FROM {table} WHERE {where}", parameters)


def move(connection: Connection, table: str, to: str, where: str, parameters: Parameters) -> None:
    """Between tables of one layout, so only the rows that are replaced change the digest."""
    key = TABLES[table].key
    moved = f"FROM {table} WHERE {where}"
    _count(connection, "-", to, f"{key} IN (SELECT {key} {moved})", parameters)
    connection.execute(f"REPLACE INTO {to} SELECT * {moved}", parameters)
    connection.execute(f"DELETE {moved}", parameters)


def _count(
    connection: Connection, sign: str, table: str, where: str, parameters: Parameters
) -> None:
    part = f"SELECT {TABLES[table].digest} FROM {table} WHERE {where}"
    connection.execute(f"UPDATE digest SET value = value {sign} ({part})", parameters)


def _places(count: int) -> str:
    return f"({', '.join('?' * count)})"


def with_checksum(data: bytes) -> bytearray:
    """The data behind its CRC-32. SQLite checks its own structure, but not what it stores."""
    return bytearray(crc32(data).to_bytes(4)) + data


def checked(stored: bytes | bytearray) -> memoryview:
    """The data that `with_checksum` was given, so that damaged bytes are never unpickled."""
    data = memoryview(stored)[4:]
    if crc32(data).to_bytes(4) != stored[:4]:
        raise ValueError("its checksum does not match")
    return data
