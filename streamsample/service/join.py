"""Pairs events with labels that come at another time."""

from __future__ import annotations

import logging
from collections import OrderedDict
from dataclasses import dataclass
from datetime import timedelta
from numbers import Integral
from time import time as wall_clock
from typing import Any
from uuid import UUID

from streamsample.core.labels import Label
from streamsample.core.targets import check_number
from streamsample.service.errors import BadEvent, CheckpointError
from streamsample.service.features import Features
from streamsample.service.records import Counters

log = logging.getLogger(__package__)

Example = tuple[Features, Label, float]  # with the rate at which a relay passed it on


@dataclass(frozen=True)
class Join:
    """How long an event waits for its label, or a label for its event.

    Parameters
    ----------
    max_age
        A number of later events, or a `datetime.timedelta`. Time is that of the events if they
        have one, or else of their Kafka messages, or else the wall clock.
    max_size
        The most that wait at once. Past it the oldest is dropped, and gets no default label,
        as its own may yet come. As many finished ids are remembered, to recognise repeats.
    default_label
        Learn an event with this label when it reaches `max_age`. None drops it.

    Examples
    --------
    No chargeback in 30 days means no fraud:

    >>> join = Join(max_age=timedelta(days=30), default_label=0)
    """

    max_age: int | timedelta = 100_000
    max_size: int = 1_000_000
    default_label: Label = None

    def __post_init__(self) -> None:
        if isinstance(self.max_age, timedelta):
            check_number(self.max_age.total_seconds(), "max_age")
        else:
            check_number(self.max_age, "max_age, if not a timedelta,", whole=True)
        check_number(self.max_size, "max_size", whole=True)


class WaitingRoom:
    """The state of a `Join`. Both of its queues are in order of arrival, so of age."""

    def __init__(self, join: Join, counters: Counters, state: dict[str, Any] | None = None) -> None:
        age = join.max_age
        self._timed = isinstance(age, timedelta)
        self._max_age = age.total_seconds() if isinstance(age, timedelta) else age
        self._join, self._counters = join, counters
        self._now = 0.0
        # An event waits as (since, x, None, 1.0), and a label as (since, None, y, rate).
        self._waiting: OrderedDict[str, tuple[float, Any, Label, float]] = OrderedDict()
        self._finished: OrderedDict[str, tuple[float, bool]] = OrderedDict()  # since, was labelled
        if state and (state["waiting"] or state["finished"]):
            if state["timed"] != self._timed:
                unit = "a timedelta" if state["timed"] else "a number of events"
                raise CheckpointError(f"the checkpoint's join needs max_age to be {unit}")
            self._now = state["now"]
            self._waiting.update(state["waiting"])
            self._finished.update(state["finished"])

    def __len__(self) -> int:
        return len(self._waiting)

    def state(self) -> dict[str, Any]:
        return {
            "timed": self._timed,
            "now": self._now,
            "waiting": list(self._waiting.items()),
            "finished": list(self._finished.items()),
        }

    def has_event(self, key: str) -> bool:
        return key in self._waiting and self._waiting[key][1] is not None

    def add(self, key: str, x: Features | None, y: Label, rate: float) -> Example | None:
        """Take an event, a label or both, and return the example that this completes, if any."""
        if finished := self._finished.get(key):
            if finished[1] or y is None:
                self._counters.repeated += 1
            else:
                self._counters.late_labels += 1
            return None
        if other := self._waiting.get(key):
            if x is None:
                x = other[1]
            if y is None:
                y, rate = other[2:]
        if x is not None and y is not None:
            if other:
                del self._waiting[key]
            self._finish(key, labelled=True)
            return x, y, rate
        if other:
            self._counters.repeated += 1
        else:
            self._waiting[key] = (self._now, x, y, rate)
            if len(self._waiting) > self._join.max_size:
                self._overflow()
        return None

    def advance(self, time: float | None, is_event: bool) -> list[Features]:
        """Move the clock, drop what is too old, and return the events due a default label."""
        if self._timed:
            time = wall_clock() if time is None else time
            if time and not self._now:
                self._start_clock(time)
            self._now = max(self._now, time)
        else:
            self._now += is_event
        due: list[Features] = []
        cutoff = self._now - self._max_age
        waiting, finished, counters = self._waiting, self._finished, self._counters
        while finished and next(iter(finished.values()))[0] < cutoff:
            finished.popitem(last=False)
        while waiting and next(iter(waiting.values()))[0] < cutoff:
            key, (_, x, _, _) = waiting.popitem(last=False)
            if x is None:
                counters.expired_labels += 1
                continue
            self._finish(key, labelled=False)
            if self._join.default_label is None:
                counters.expired_events += 1
            else:
                due.append(x)
        return due

    def _start_clock(self, time: float) -> None:
        """What came before the first time that is known is as old as that, not as 1970."""
        self._waiting.update({key: (time, *entry[1:]) for key, entry in self._waiting.items()})
        self._finished.update({key: (time, entry[1]) for key, entry in self._finished.items()})

    def _finish(self, key: str, labelled: bool) -> None:
        self._finished[key] = (self._now, labelled)
        if len(self._finished) > self._join.max_size:
            self._finished.popitem(last=False)

    def _overflow(self) -> None:
        self._waiting.popitem(last=False)
        if not self._counters.overflowed:
            log.warning("The join is full and drops its oldest entries; raise Join's max_size")
        self._counters.overflowed += 1


def join_key(id: Any) -> str:
    """One key for ``17``, ``17.0`` and ``"17"``, as two producers may not agree on the type."""
    if isinstance(id, str):
        return id
    if isinstance(id, float) and id.is_integer() and abs(id) < 2**53:
        return str(int(id))
    if isinstance(id, int | Integral | UUID) and not isinstance(id, bool):
        return str(id)
    raise BadEvent(f"id {id!r:.80} is neither text nor a whole number")
