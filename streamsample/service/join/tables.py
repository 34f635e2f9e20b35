"""The part of the join that is in the database: its queue of rows, their scores, and its `ids`."""

import sqlite3
from math import inf
from typing import Any

import msgspec

from streamsample.service.errors import CheckpointError
from streamsample.service.join.ids import Ids
from streamsample.service.store.database import (
    Changes,
    Database,
    checked,
    delete,
    put,
    with_checksum,
)

BLOCK = 16  # rows to a row of SQLite's, whose cost is mostly by the row
MOST_CACHED = 64  # blocks

NO_LABEL = -1


class Row(msgspec.Struct, array_like=True, gc=False):
    """An event that waits, or a label that waits for its event."""

    since: int | float  # an int stays one, or its block would outgrow its page when it is changed
    code: int  # of its label
    rate: float  # at which a relay passed it on
    arrival: int  # how many events had come before, those left out included
    body: bytes | None  # a pickle of its id and features; None for a label
    score: bytes | None = None  # a pickle of what was published for it

    @property
    def size(self) -> int:
        return len(self.body or b"") + len(self.score or b"")


Block = list[Row | None]

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Block).decode


class Queue:
    """Rows in order of arrival, in the places from `first` to before `end`. Some may be empty.

    Changes stay in memory until a save. Reads see them at once, and also while they are saved.
    """

    def __init__(self, database: Database, name: str, first: int = 0, end: int = 0) -> None:
        self.first = first
        self.end = end
        self.unsaved_bytes = 0
        self._database = database
        self.name = name
        self._select = f"SELECT rows FROM {name} WHERE n = ?"
        self._changed: dict[int, Block] = {}
        self._saving: dict[int, bytearray] = {}  # and kept if the save fails, for the next one
        self._cached: dict[int, Block] = {}

    def get(self, seq: int) -> Row | None:
        if not self.first <= seq < self.end:
            return None
        number = seq // BLOCK
        block = self._changed.get(number) or self._cached.get(number) or self._load(number)
        return block[seq % BLOCK]

    def append(self, row: Row | None) -> None:
        number = self.end // BLOCK
        block = self._changed.get(number) or self._change(number)
        block[self.end % BLOCK] = row
        self.end += 1
        if row:
            self.unsaved_bytes += row.size

    def put(self, seq: int, row: Row | None) -> None:
        block = self._changed.get(seq // BLOCK) or self._change(seq // BLOCK)
        block[seq % BLOCK] = row

    def _change(self, number: int) -> Block:
        if number * BLOCK >= self.end:
            block: Block = [None] * BLOCK
        else:
            block = self._cached.get(number) or self._load(number)
            del self._cached[number]
            self.unsaved_bytes += sum(row.size for row in block if row)
        self._changed[number] = block
        return block

    def remove(self, seq: int) -> None:
        if seq != self.first:
            self.put(seq, None)
            return
        self.first += 1
        if self.first % BLOCK == 0:
            self._changed.pop(seq // BLOCK, None)

    def _load(self, number: int) -> Block:
        try:
            data = self._saving.get(number)
            if data is None:
                [(data,)] = self._database.query(self._select, number)
            block = _decode(checked(data))
        except ValueError as error:
            raise CheckpointError(f"{self._database.name} is damaged: {error}") from error
        if len(self._cached) >= MOST_CACHED:
            self._cached.clear()
        self._cached[number] = block
        return block

    def changes(self) -> Changes:
        """What a save must write. Call `mark_saved` once it has."""
        self._saving |= {n: with_checksum(_encode(block)) for n, block in self._changed.items()}
        self._changed = {}
        self.unsaved_bytes = 0
        blocks = self._saving
        first_block = self.first // BLOCK
        name = self.name

        def write(connection: sqlite3.Connection) -> None:
            delete(connection, name, "n < ?", (first_block,))
            put(connection, name, ((n, blocks[n]) for n in sorted(blocks) if n >= first_block))

        return write

    def mark_saved(self) -> None:
        self._saving = {}


class Scores(Queue):
    """The events' scores, at their places in the queue. They outlast the wait, for a retry."""

    def keep(self, seq: int, since: float, score: bytes) -> None:
        if self.first == self.end and seq >= self.end + BLOCK:
            self.first = self.end = seq - seq % BLOCK
        while self.end < seq:
            self.append(None)
        row = Row(since, NO_LABEL, 1.0, 0, None, score)
        if seq == self.end:
            self.append(row)
        elif seq >= self.first:
            self.put(seq, row)

    def forget(self, first_waiting: int, before: float) -> None:
        while self.first < min(self.end, first_waiting):
            if (row := self.get(self.first)) and row.since >= before:
                return
            self.remove(self.first)


MOST_UNSAVED_BYTES = 100 << 20
OVERHEAD = 400  # bytes that Python needs for an entry and its row


class Tables:
    def __init__(self, database: Database, state: dict[str, Any]) -> None:
        self.queue = Queue(database, "queue", *state.get("queue", ()))
        self.inherited = Queue(database, "inherited", *state.get("inherited", ()))
        self.quarantine = Queue(database, "quarantine", *state.get("quarantine", ()))
        self.scores = Scores(database, "scores", *state.get("scores", ()))
        self._queues = (self.queue, self.inherited, self.quarantine, self.scores)
        self.ids = Ids(database)

    def state(self) -> dict[str, Any]:
        return {queue.name: (queue.first, queue.end) for queue in self._queues}

    @property
    def needs_saving(self) -> bool:
        """Whether much has changed since the last save, or the last attempt at one."""
        size = self.queue.unsaved_bytes + self.quarantine.unsaved_bytes + self.scores.unsaved_bytes
        return size + OVERHEAD * len(self.ids.changed) > MOST_UNSAVED_BYTES

    def changes(self, old_before: float = -inf, forget_before: float = -inf) -> Changes:
        parts = [queue.changes() for queue in self._queues]
        parts.append(self.ids.changes(self.queue.first, old_before, forget_before))

        def write(connection: sqlite3.Connection) -> None:
            for part in parts:
                part(connection)

        return write

    def mark_saved(self) -> None:
        for queue in self._queues:
            queue.mark_saved()
        self.ids.mark_saved()
