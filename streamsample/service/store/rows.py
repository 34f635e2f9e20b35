"""The join's tables, and the only ways to change them, which keep their digest up to date.

    digest = Σ over the rows of all the tables (a hash of the row)

SQLite cannot tell pages of one save from those of another, as when a backup meets the log of a
later run. A save stores the digest in its state, so the tables are of that save if they add up to
it. Since it is a sum, a save hashes only the rows that it changes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, islice
from sqlite3 import Connection
from typing import Any, NamedTuple
from zlib import crc32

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
TABLES = {"queue": BLOCKS, "inherited": BLOCKS, "ids": IDS, "old_ids": IDS}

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
    """From all the rows."""
    connection.create_function("crc32", 1, crc32)
    queries = (f"SELECT {layout.digest} FROM {name}" for name, layout in TABLES.items())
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
