"""The part of the join that is in the database."""

from __future__ import annotations

import sqlite3
from math import inf
from typing import Any

from streamsample.service.join.ids import Ids
from streamsample.service.join.queue import Queue
from streamsample.service.store.database import Changes, Database

MOST_UNSAVED_BYTES = 100 << 20
OVERHEAD = 400  # bytes that Python needs for an entry and its row


class Tables:
    def __init__(self, database: Database, state: dict[str, Any]) -> None:
        self.queue = Queue(database, "queue", *state.get("queue", ()))
        self.inherited = Queue(database, "inherited", *state.get("inherited", ()))
        self.ids = Ids(database)

    def state(self) -> dict[str, Any]:
        return {
            "queue": (self.queue.first, self.queue.end),
            "inherited": (self.inherited.first, self.inherited.end),
        }

    @property
    def needs_saving(self) -> bool:
        """Whether much has changed since the last save, or the last attempt at one."""
        return self.queue.unsaved_bytes + OVERHEAD * len(self.ids.changed) > MOST_UNSAVED_BYTES

    def changes(self, old_before: float = -inf, forget_before: float = -inf) -> Changes:
        parts = [
            self.queue.changes(),
            self.inherited.changes(),
            self.ids.changes(self.queue.first, old_before, forget_before),
        ]

        def write(connection: sqlite3.Connection) -> None:
            for part in parts:
                part(connection)

        return write

    def mark_saved(self) -> None:
        self.queue.mark_saved()
        self.inherited.mark_saved()
        self.ids.mark_saved()
