"""What is known of each id: where it waits, or how it has ended.

Every event looks for its id, and a random id dirties a page of its own, so the table `ids` must
stay small. Each save sweeps a stretch of it, and moves the old entries to `old_ids`, where only
late labels look. A stretch is contiguous in both tables, so that dirties few pages.
"""

import random
import sqlite3
from collections.abc import Collection, Iterable
from hashlib import blake2b
from itertools import chain, islice
from numbers import Integral
from operator import attrgetter
from typing import Any
from uuid import UUID

import msgspec
import numpy as np
from msgspec.structs import astuple

from streamsample.service.errors import BadEvent
from streamsample.service.events import check_size
from streamsample.service.store.database import Changes, Database, delete, move, put

FIRST_KEY = -(2**63)
LAST_KEY = 2**63 - 1
SWEPT_PER_ID = 4  # so a fifth or so of the entries in `ids` are old

EVENT, EARLY_LABEL, LEFT_OUT = range(3)


class Entry(msgspec.Struct, gc=False):
    key: int
    kind: int
    seq: int  # its place in the queue
    since: float
    code: int  # of its label


def key_of(id: Any) -> int:
    """One key for ``17``, ``17.0`` and ``"17"``, as two producers may not agree on the type.

    It is a 64-bit hash, which makes the table half the size that UUIDs would.
    """
    if isinstance(id, str):
        check_size(len(id))
    else:
        if isinstance(id, float) and id.is_integer() and abs(id) < 2**53:
            id = int(id)
        if not isinstance(id, (int, Integral, UUID)) or isinstance(id, bool):
            raise BadEvent(f"id {id!r:.80} is neither text nor a whole number")
        id = str(id)
    digest = blake2b(id.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


class Ids:
    """Changes stay in memory until a save, which writes them in order of key."""

    def __init__(self, database: Database) -> None:
        self.changed: dict[int, Entry] = {}
        self._database = database
        self._saving: dict[int, Entry] = {}  # and kept if the save fails, for the next one
        self._filter: KeyFilter | None = None  # of the table `ids`
        self._added = 0  # entries, since the filter was built
        # Start at a random key, so that short runs together sweep the whole table.
        self._swept_to = random.SystemRandom().randint(FIRST_KEY, LAST_KEY)

    def put(self, entry: Entry) -> None:
        self.changed[entry.key] = entry

    def get(self, key: int, old_too: bool) -> Entry | None:
        if entry := self.changed.get(key) or self._saving.get(key):
            return entry
        found = []
        if self._filter is None or key in self._filter:
            found = self._database.query("SELECT * FROM ids WHERE key = ?", key)
        if old_too and not found:
            found = self._database.query("SELECT * FROM old_ids WHERE key = ?", key)
        return Entry(*found[0]) if found else None

    def changes(self, first_seq: int, old_before: float, forget_before: float) -> Changes:
        """Entries from `first_seq` on may still be waiting, and stay whatever their age."""
        self._saving |= self.changed
        self.changed = {}
        entries = self._saving
        limits = {"seq": first_seq, "old": old_before, "forget": forget_before}

        def write(connection: sqlite3.Connection) -> None:
            if entries:
                start, end, about = self._next_stretch(connection, SWEPT_PER_ID * len(entries))
                self._update_filter(connection, entries, about)
                _sweep(connection, {"start": start, "end": end, **limits})
                in_order = sorted(entries.values(), key=attrgetter("key"))
                put(connection, "ids", map(astuple, in_order))

        return write

    def _next_stretch(self, connection: sqlite3.Connection, count: int) -> tuple[int, int, int]:
        """The first and last key of the next `count` entries, and about how many `ids` has."""
        start = self._swept_to
        stretch = "SELECT key FROM ids WHERE key >= ? ORDER BY key LIMIT ?"
        summary = f"SELECT count(*), max(key) FROM ({stretch})"
        [(found, end)] = connection.execute(summary, (start, count))
        if found < count:
            end = LAST_KEY
        self._swept_to = FIRST_KEY if end == LAST_KEY else end
        return start, end, found * 2**64 // (end - start + 1)

    def _update_filter(
        self, connection: sqlite3.Connection, keys: Collection[int], about: int
    ) -> None:
        """Before the sweep, which a failed save takes back. A short run never pays for a build."""
        self._added += len(keys)
        is_due = self._added > (about if self._filter else about // 16)
        if is_due:
            on_disk = chain.from_iterable(connection.execute("SELECT key FROM ids"))
            self._filter = KeyFilter(chain(on_disk, keys), about + len(keys))
            self._added = 0
        elif self._filter:
            self._filter.add(keys)

    def mark_saved(self) -> None:
        self._saving = {}


def _sweep(connection: sqlite3.Connection, limits: dict[str, float]) -> None:
    stretch = "key BETWEEN :start AND :end"
    old = f"{stretch} AND since < :old AND seq < :seq"
    delete(connection, "old_ids", f"{stretch} AND since < :forget", limits)
    delete(connection, "ids", f"{old} AND since < :forget", limits)
    move(connection, "ids", "old_ids", old, limits)


BYTES_PER_KEY = 16
MOST_BYTES = 1 << 26
CHUNK = 1 << 16  # keys


class KeyFilter:
    """Says in memory that a key is not on disk, which makes a full join an eighth faster.

    It is a Bloom filter with one hash, and the keys are hashes already. It cannot forget, so it is
    built anew each time as many keys have been added as it began with. Its size is bounded: with
    more keys it only says "maybe" more often.
    """

    def __init__(self, keys: Iterable[int], about: int) -> None:
        """`about` is the number of the keys, roughly."""
        size = min(1 << (BYTES_PER_KEY * about).bit_length(), MOST_BYTES)
        self._mask = size - 1
        self._seen = bytearray(size)
        self.add(keys)

    def __contains__(self, key: int) -> bool:
        return self._seen[key & self._mask] == 1

    def add(self, keys: Iterable[int]) -> None:
        seen = np.frombuffer(self._seen, np.uint8)
        keys = iter(keys)
        while len(chunk := np.fromiter(islice(keys, CHUNK), np.int64)):
            seen[chunk & self._mask] = 1
