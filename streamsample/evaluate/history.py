"""The events of a stream or a data frame, and the order in which a service would have got them."""

from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from operator import itemgetter
from typing import Any, NamedTuple

from streamsample.core.labels import (
    Label,
    as_label,
    check_class_count,
    list_labels,
    unknown_label,
)
from streamsample.core.positive import are_customary, check_customary
from streamsample.core.rows import one_by_one
from streamsample.evaluate.recording import NO_CLASS
from streamsample.online.models import without_missing
from streamsample.service.classes import meaning
from streamsample.service.errors import BadEvent
from streamsample.service.events import Event, is_blank, is_empty_row
from streamsample.service.join import Join
from streamsample.service.times import check_not_a_date, seconds


class Case(NamedTuple):
    """An event with its outcome, as a history has it."""

    row: int  # its place in the stream
    x: Any
    y: Label  # None if it never became known
    time: float | None = None
    label_time: float | None = None  # None if the label never came, or no field says when


@dataclass(frozen=True)
class Fields:
    """The names of those that are not features."""

    label: str
    time: str | None
    label_time: str | None

    def events(self, stream: Any, needs_labels: bool) -> Iterator[Case]:
        """Read pairs, dicts, or the rows of a data frame."""
        stream = one_by_one(stream)
        if isinstance(stream, str | bytes | dict) or not isinstance(stream, Iterable):
            raise TypeError(
                f"stream must be an iterable, or a data frame in memory, got {stream!r:.80}"
            )
        for number, row in enumerate(stream):
            if is_empty_row(row, self.label):
                continue
            try:
                event = self._event(number, row, needs_labels)
            except (BadEvent, TypeError, ValueError) as error:
                raise ValueError(f"row {number:,} of the stream: {error}") from error
            yield event

    def _event(self, number: int, row: Any, needs_labels: bool) -> Case:
        if hasattr(row, "keys"):
            x = without_missing(dict(row))
            if needs_labels and self.label not in x:
                raise ValueError(f"no label in field {self.label!r}; it has {list_labels(x)}")
            y = x.pop(self.label, None)
        else:
            x, y = row
        y = as_label(y) if needs_labels or not is_blank(y) else None
        if self.time is None:
            return Case(number, x, y)
        x = without_missing(dict(x))
        if self.time not in x:
            raise ValueError(f"no time in field {self.time!r}; it has {list_labels(x)}")
        time = seconds(x.pop(self.time))
        label_time = x.pop(self.label_time, None)
        return Case(number, x, y, time, None if is_blank(label_time) else seconds(label_time))


class Truth:
    """The events in the order that they are scored: their classes by number, rows and times."""

    def __init__(self, positive: Label, warm_up: int | timedelta) -> None:
        self.positive = positive
        self._warm_up = warm_up
        self.classes: dict[Label, int] = {}
        self.codes: list[int] = []
        self.rows = array("q")
        self.times = array("d")  # empty if the events have none

    def add(self, event: Case, y: Label) -> None:
        self.rows.append(event.row)
        if event.time is not None:
            self.times.append(event.time)
        if y is not None and y not in self.classes:
            check_class_count(len(self.classes) + 1)
            self.classes[y] = len(self.classes)
        self.codes.append(self.classes.get(y, NO_CLASS))

    @property
    def n_warm_up(self) -> int:
        if isinstance(self._warm_up, timedelta):
            return bisect_left(self.times, self.times[0] + self._warm_up.total_seconds())
        return self._warm_up

    def check(self, is_served: bool) -> None:
        """The service reads a label such as "1" or "true" as 1."""
        if len(self.classes) < 2:
            showed = list(self.classes)
            raise ValueError(f"the stream must show two classes or more, and it showed {showed}")
        if self.positive is None and len(self.classes) == 2:
            meanings = {meaning(y) if is_served else y: y for y in self.classes}
            check_customary(meanings if are_customary(meanings) else self.classes)
            self.positive = meanings.get(1)
        if self.positive is not None and self.positive not in self.classes:
            raise unknown_label(self.positive, self.classes, "the stream's classes")
        judged = set(self.codes[self.n_warm_up :]) - {NO_CLASS}
        showed = [label for label, code in self.classes.items() if code in judged]
        if len(showed) < 2 or (self.positive is not None and self.positive not in showed):
            raise ValueError(f"warm_up leaves too little to judge: only the classes {showed}")


def read_history(
    fields: Fields, stream: Any, delay: int | timedelta | None, join: Join, truth: Truth
) -> list[Event]:
    """Read and check all of it, before any model learns."""
    events = list(fields.events(stream, needs_labels=False))
    if all(event.y is None for event in events):
        raise ValueError(f"no row has a label in field {fields.label!r}")
    if fields.label_time and all(event.label_time is None for event in events):
        raise ValueError(f"no row has a time in field {fields.label_time!r}")
    if fields.time:
        check_not_a_date(min(event.time or 0.0 for event in events))
    history = _messages(events, delay)
    for message in history:
        if message.y is None:
            event = events[message.id]
            truth.add(event, join.default_label if event.y is None else event.y)
    truth.check(is_served=True)
    return history


def _messages(events: list[Case], delay: int | timedelta | None) -> list[Event]:
    """Events in order of time, with each label where it arrived, up to the last event.

    A label comes `delay` after its event, or with None at its own time. An id is a row's number.
    """
    rows = sorted(range(len(events)), key=lambda row: events[row].time or 0.0)
    keyed = []  # by time, then by the place of an event, which precedes the labels there
    for place, row in enumerate(rows):
        _, x, y, time, label_time = events[row]
        keyed.append(((time or 0.0, place, 0), Event(x, None, row, time)))
        if isinstance(delay, timedelta):
            assert time is not None
            label_time = time + delay.total_seconds()
        elif delay is not None:
            place += delay
            label_time = (events[rows[place]].time or 0.0) if place < len(rows) else None
        if y is not None and label_time is not None:
            keyed.append(((label_time, place, 1), Event(None, y, row, label_time)))
    ordered = [message for _, message in sorted(keyed, key=itemgetter(0))]
    while ordered and ordered[-1].y is not None:
        ordered.pop()
    return ordered
