"""Scoring in other processes than the learner's."""

import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from time import monotonic
from time import time as wall_clock
from typing import Any

from streamsample._utils.checks import check_number
from streamsample.service.errors import CheckpointError
from streamsample.service.join.ids import key_of
from streamsample.service.records import Score
from streamsample.service.shared import load
from streamsample.service.store.checkpoint import FilePath

log = logging.getLogger(__package__)

TICK = 0.05  # seconds: more than a step of the clock that files get their times from
REMEMBERED = 10_000  # ids


class Replica:
    """Scores with the model in a learner's checkpoint, and picks up each newer save.

    Any number of processes may have one, and threads may share it. It learns nothing, and keeps no
    events. Loading unpickles, which can run any code: use only checkpoints that you trust.

    Parameters
    ----------
    checkpoint
        The file, which must exist. If a later save cannot be read, the last model goes on serving.
    check_every
        The least seconds between two looks at the file. The call that finds a newer save loads it,
        while other threads go on with the old one.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from river import linear_model
    >>> from streamsample.service import SharedModel
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.checkpoint")
    ...     with SharedModel(linear_model.LogisticRegression(), path) as learner:
    ...         learner.save()
    ...         replica = Replica(path, check_every=0)
    ...         print(replica.predict({"amount": 9.0}).ready)
    ...         learner.learn({"amount": 1.0}, 0)
    ...         learner.learn({"amount": 8.0}, 1)
    ...         learner.save()
    ...         print(replica.predict({"amount": 9.0}).ready)
    False
    True
    """

    def __init__(self, checkpoint: FilePath, *, check_every: float = 1.0) -> None:
        check_number(check_every, "check_every", at_least=0)
        self._path = Path(checkpoint).absolute()
        self._check_every = check_every
        self._checking = threading.Lock()
        self._deciding = threading.Lock()
        self._scores: OrderedDict[int, Score] = OrderedDict()
        self._checked_at = monotonic()
        self._version = _version(self._path)  # first, so that a save during the load is noticed
        self._model = load(self._path)

    def predict(self, x: Mapping[Any, Any] | str, id: Any = None) -> Score:
        """Score an event, or raise `BadEvent`. One of its last 10,000 ids gets the same score."""
        self._keep_up()
        if id is None:
            return self._model.predict(x)
        key = key_of(id)
        with self._deciding:
            if key not in self._scores:
                self._scores[key] = self._score(x, id)
                if len(self._scores) > REMEMBERED:
                    self._scores.popitem(last=False)
            score = self._scores[key]
        return replace(score, id=id, probabilities=score.probabilities.copy())

    def _score(self, x: Mapping[Any, Any] | str, id: Any) -> Score:
        score = self._model.predict(x)
        with self._model.locked() as learner:
            learner.draw_for_audit(score, id)
        return score

    @property
    def learned(self) -> int:
        """How many events the model that is serving has learned, which tells the saves apart."""
        self._keep_up()
        return self._model.counters.learned

    def _keep_up(self) -> None:
        is_due = monotonic() >= self._checked_at + self._check_every
        if not (is_due and self._checking.acquire(blocking=False)):
            return
        try:
            version = _version(self._path)
            if version is None or version != self._version:
                self._model = load(self._path)
                self._version = version
        except CheckpointError as error:
            log.warning("Still serving the last model: %s", error)
        finally:
            self._checked_at = monotonic()
            self._checking.release()


def _version(checkpoint: Path) -> list[tuple[int, int, int]] | None:
    """Changes with each save, whether it has reached the file or is still in SQLite's log."""
    marks = []
    for path in (os.path.realpath(checkpoint) + suffix for suffix in ("", "-wal")):
        try:
            status = os.stat(path)
        except OSError:
            continue
        if abs(wall_clock() - status.st_mtime) < TICK:
            return None  # another save may yet get the same time
        if status.st_size:
            marks.append((status.st_ino, status.st_size, status.st_mtime_ns))
    return marks
