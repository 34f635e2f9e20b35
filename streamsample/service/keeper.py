"""Guards a learner against threads, and saves it only when it agrees with its source."""

from __future__ import annotations

import logging
import os
import threading
from time import time as wall_clock
from typing import Any

from streamsample.service.errors import CheckpointError
from streamsample.service.learner import Learner
from streamsample.service.status import Status, totals_of
from streamsample.service.store.checkpoint import Checkpoint, State
from streamsample.service.store.database import Database
from streamsample.service.streams import Lag

log = logging.getLogger(__package__)


class Guard:
    """A lock that gives the learner to whoever holds it."""

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self.lock = threading.Lock()

    def __enter__(self) -> Learner:
        self.lock.acquire()
        return self._learner

    def __exit__(self, *_: Any) -> None:
        self.lock.release()


class Keeper:
    """`notes` is saved with the learner: the sources' positions, and how it was set up."""

    def __init__(
        self, learner: Learner, database: Database, notes: State, saved_at: float | None = None
    ) -> None:
        self.learner = learner
        self.notes = notes
        self.is_claimed = False  # by a loop that runs or has failed, so the saved position is old
        self.checkpoint = database if isinstance(database, Checkpoint) else None
        self.lag: Lag = {}  # of the loop that feeds the learner
        self._saved_at = saved_at
        self._at_start = totals_of(learner)
        self._database = database
        self._guard = Guard(learner)
        self._saving = threading.Lock()  # keeps an older state from replacing a newer one
        self._process = os.getpid()

    def locked(self) -> Guard:
        self._check_process()  # first: a fork may have copied the lock while it was held
        return self._guard

    def status(self) -> Status:
        with self.locked() as learner:
            totals = totals_of(learner)
            classes = list(learner.classes.known)
            quality = learner.quality(None)
        return Status(totals, self._at_start, classes, quality, self.lag, self._saved_at)

    def _check_process(self) -> None:
        if self._database.is_bound_to_process and os.getpid() != self._process:
            raise CheckpointError(
                "this SharedModel belongs to the process that made it, and cannot be used after a "
                "fork; make it in the worker, or give the workers a copy from load"
            )

    def save(self, notes: State | None = None) -> None:
        """Commit all that has changed. Only the loop that feeds the learner has new `notes`."""
        if self.checkpoint is None:
            raise CheckpointError("this SharedModel was given no checkpoint")
        guard = self.locked()
        with self._saving:
            with guard as learner:
                if self.is_claimed and notes is None:
                    raise CheckpointError("only the loop that is feeding this model can save it")
                self.notes = self.notes | (notes or {})
                state = learner.state() | self.notes
                changes = learner.room.changes()
            self.checkpoint.save(state, changes)
            self._saved_at = wall_clock()
            with guard as learner:
                learner.room.tables.mark_saved()

    def relieve_memory(self) -> None:
        """Move the join's changes to the disk, if there are many and no loop is there to."""
        if not self.learner.needs_saving:
            return
        try:
            if self.checkpoint is None:
                with self.locked() as learner:
                    self._database.write(learner.room.changes())
                    learner.room.tables.mark_saved()
            elif not self.is_claimed:
                self.save()
        except CheckpointError as error:  # the event has been taken, so this is not its failure
            log.error("The join stays in memory for now: %s", error)

    def close(self, save: bool) -> None:
        if self.checkpoint is None:
            return
        guard = self.locked()
        try:
            if save and self.checkpoint.is_open and not self.is_claimed:
                self.save()
        finally:
            with self._saving, guard:
                self.checkpoint.close()
