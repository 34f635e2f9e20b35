"""Decides when each event is learned, and with which label.

To learn an event when its label comes would favour the class whose labels are quickest. So events
wait in one queue, and are released in order:

- at `max_age`, with their label or the default, or else they are dropped;
- sooner, if the `Pace` allows: once they have their label, and each event before them has either
  left or been skipped. A skipped event goes on waiting, and if its label comes after all, it is
  released out of order.
"""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields
from datetime import timedelta
from math import inf
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from streamsample._utils.checks import check_number
from streamsample.core.labels import Label
from streamsample.service.errors import CheckpointError
from streamsample.service.join.admission import Admission
from streamsample.service.join.backlog import Backlog
from streamsample.service.join.clock import RECENT, Clock
from streamsample.service.join.ids import EARLY_LABEL, EVENT, LEFT_OUT, Entry
from streamsample.service.join.pace import Pace, Watermark
from streamsample.service.join.prior import REMEMBERED, LatePrior
from streamsample.service.join.tables import NO_LABEL, Row, Tables
from streamsample.service.store.database import Changes, Database
from streamsample.service.times import check_not_a_date

REPEATS_WITHIN = 2  # times `max_age`; after that an event with the same id is a new one
UNKNOWN_LABEL = -2  # format 1 did not store the label that an event was learned with


@dataclass(frozen=True)
class Join:
    """How long an event waits for its label, or a label for its event.

    Events are learned in the order in which they came, not in the order of their labels. So the
    model sees a fair sample, even if the labels of one class come sooner than those of another.

    Parameters
    ----------
    max_age
        A number of later events, or a `datetime.timedelta`. Time is that of the events if they
        have one, or else of their Kafka messages, or else the wall clock.
    max_size
        The most events that wait at once, and the most labels. If more events come, a sample of
        them waits, chosen without regard to their labels. None is no limit but the disk.
    default_label
        Learn an event with this label if it reaches `max_age` without one. None drops it.
    min_age
        Learn no event before this age, even if it has its label. Of the same kind as `max_age`.

    Examples
    --------
    No chargeback in 30 days means no fraud:

    >>> join = Join(max_age=timedelta(days=30), default_label=0)
    """

    max_age: int | timedelta = 100_000
    max_size: int | None = None
    default_label: Label = None
    min_age: int | timedelta | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.is_timed:
            check_number(in_clock_units(self.max_age), "max_age")
        else:
            check_number(self.max_age, "max_age, if not a timedelta,", whole=True)
        if self.max_size is not None:
            check_number(self.max_size, "max_size", whole=True)
        if self.min_age is not None:
            if isinstance(self.min_age, timedelta) != self.is_timed:
                raise TypeError("min_age and max_age must both be timedeltas, or both be numbers")
            check_number(in_clock_units(self.min_age), "min_age", at_least=0)
            if in_clock_units(self.min_age) > in_clock_units(self.max_age):
                raise ValueError(f"min_age {self.min_age} is above max_age {self.max_age}")

    @property
    def is_timed(self) -> bool:
        return isinstance(self.max_age, timedelta)


def in_clock_units(age: int | timedelta) -> float:
    """An age in the units of the join's clock: events, or seconds."""
    return age.total_seconds() if isinstance(age, timedelta) else age


@dataclass(slots=True)
class JoinCounts:
    """The join's part of the `Counters`."""

    waiting: int = 0
    held: int = 0
    repeated: int = 0
    defaulted: int = 0
    expired_events: int = 0
    expired_labels: int = 0
    late_labels: int = 0
    corrections: int = 0
    overflowed: int = 0


class Change(NamedTuple):
    """A label has replaced the `old` one."""

    old: Label
    in_time: bool


class Due(Struct, gc=False):
    """An event whose turn has come, with its place in the queue. `y` is None if it has no label."""

    seq: int
    row: Row
    y: Label


class JoinState:
    """The waiting rows, the ids and the clock of a `Join`.

    `add` takes a message in. Then `next_due` gives the events in turn. One with a label stays in
    the queue until `release`, so that a broken model loses none. `default` is one of the `classes`.
    """

    def __init__(
        self,
        join: Join,
        default: Label,
        classes: Collection[Label],
        database: Database,
        state: Mapping[str, Any],
        counts: Mapping[str, int],
    ) -> None:
        if not state.get("has_ids"):
            state = {}
        elif state["timed"] != join.is_timed:
            unit = "a timedelta" if state["timed"] else "a number of events"
            raise CheckpointError(
                f"the checkpoint's join needs max_age to be {unit}; give the join that it was "
                "made with, or move it away to start afresh"
            )
        self._is_timed = join.is_timed
        self._max_age = in_clock_units(join.max_age)
        self._min_age = -inf if join.min_age is None else in_clock_units(join.min_age)
        self._default = default
        self._classes = classes

        self.counts = JoinCounts(*(counts.get(field.name, 0) for field in fields(JoinCounts)))
        self.tables = Tables(database, state.get("tables", {}))
        self._queue = self.tables.queue
        self._ids = self.tables.ids
        self._clock = Clock(self._max_age, state.get("clock", {} if join.is_timed else {"now": 0}))
        self.prior = LatePrior(default, self._max_age, state.get("prior", {}))
        self._pace = Pace(default is not None, self._max_age, state.get("pace", {}))
        self._admission = Admission(join.max_size, **state.get("admission", {}))
        self._backlog = Backlog(**state.get("backlog", {"front": self._queue.first}))
        self._codes = {y: code for code, y in enumerate(state.get("labels", ()))}
        self._labels: list[Label] = list(self._codes)  # those that messages have carried
        self._next: int = state.get("next", 0)  # the rows before it have left, or been skipped
        self._out_of_order: int | None = None  # a skipped row that has just got its label
        # The rows whose time was ahead of the clock, each after the clock's number of stamps then.
        self._ahead: deque[tuple[int, int]] = deque(state.get("ahead", ()))
        self._has_ids = bool(state)
        self._n_in_time: int = state.get("n_in_time", 0)  # labels that came apart from their event
        self._n_late_in_a_row: int = state.get("n_late_in_a_row", 0)  # with no event between

    def state(self) -> dict[str, Any]:
        return {
            "has_ids": self._has_ids,
            "timed": self._is_timed,
            "tables": self.tables.state(),
            "clock": self._clock.state(),
            "prior": self.prior.state(),
            "pace": self._pace.state(),
            "admission": self._admission.state(),
            "backlog": asdict(self._backlog),
            "labels": list(self._labels),
            "next": self._next,
            "ahead": list(self._ahead),
            "n_in_time": self._n_in_time,
            "n_late_in_a_row": self._n_late_in_a_row,
        }

    def changes(self) -> Changes:
        """What a save must write. Call `tables.mark_saved` once it has."""
        return self.tables.changes(self._forgets_before(False), self._forgets_before(True))

    def find(self, key: int, for_label: bool) -> Entry | None:
        """What is known of an id. A label is matched for longer than an event is."""
        entry = self._ids.get(key, old_too=for_label)
        if entry is None or entry.seq >= self._queue.first:
            return entry
        if entry.kind == EARLY_LABEL or entry.since < self._forgets_before(for_label):
            return None
        return entry

    def first_score(self, known: Entry) -> bytes | None:
        """What was published for an event that has come before."""
        row = self.tables.scores.get(known.seq) or self._queue.get(known.seq)
        return row.score if row else None

    def has_label(self, known: Entry, y: Label) -> bool:
        return known.code == self._codes.get(y)

    def count_retry(self) -> None:
        self.counts.repeated += 1

    def _forgets_before(self, for_label: bool) -> float:
        windows = REMEMBERED if for_label and self._default is not None else REPEATS_WITHIN
        return self._clock.now - windows * self._max_age

    def check_time(self, stamp: float) -> None:
        """Refuse a number that could be a date, unless the stream has counted up to it."""
        if not -inf < self._clock.now < 2 * stamp:
            check_not_a_date(stamp)

    # Taking a message in.

    def add(
        self,
        key: int,
        known: Entry | None,
        body: bytes | None,
        score: bytes | None,
        y: Label,
        rate: float,
        stamp: float | None,
    ) -> Change | None:
        """Take an event (its `body` and `score`), a label or both. `known` is from `find`."""
        self._has_ids = True
        time = self._tick(stamp, is_event=body is not None)
        code = NO_LABEL if y is None else self._code(y)
        row = Row(time, code, rate, self._admission.arrivals, body, score)
        if body is not None:
            self._n_late_in_a_row = 0
        if known is not None:
            return self._add_to(known, row)
        if body is None and self._is_timed and stamp:  # it may be so late that its id is forgotten
            self._n_late_in_a_row += -inf < self.prior.start <= stamp < time - self._max_age
        self._enqueue(key, row)
        return None

    def _tick(self, stamp: float | None, is_event: bool) -> float:
        """Move the clock for a message, and return the message's time."""
        clock = self._clock
        if not self._is_timed:
            time = clock.count(is_event)
        else:
            before = clock.now
            time = clock.tick(stamp, is_event)
            if clock.now < before:
                self._forget_the_future()
            while self._ahead and self._ahead[0][0] + RECENT <= clock.n_stamps:
                self._date_no_later_than_now(self._ahead.popleft()[1])
        if clock.now > self.prior.cohort_end:
            self.prior.advance(clock.now)
        return time

    def _forget_the_future(self) -> None:
        for seq in range(self._queue.first, self._queue.end):
            self._date_no_later_than_now(seq)
        self._pace.watermark = Watermark(self._max_age, {})
        self.prior.cohort_end = -inf

    def _date_no_later_than_now(self, seq: int) -> None:
        """A row whose time no later event has borne out would hold up all the rows behind it."""
        if (row := self._queue.get(seq)) and row.since > self._clock.now:
            self._queue.put(seq, replace(row, since=self._clock.now))

    def _code(self, y: Label) -> int:
        if y not in self._codes:
            self._codes[y] = len(self._labels)
            self._labels.append(y)
        return self._codes[y]

    def _add_to(self, known: Entry, new: Row) -> Change | None:
        waiting = self._queue.get(known.seq)
        if known.kind == EARLY_LABEL and waiting and new.body is not None:
            self._remove(known.seq, waiting)
            event = _labelled(new, waiting) if new.code == NO_LABEL else new
            if not self._enqueue(known.key, event):
                self.counts.overflowed += 1  # the label goes with it
            return None
        if new.score:  # it was not scored when it first came
            self._keep_score(known.seq, new)
            if waiting:
                self._queue.put(known.seq, replace(waiting, score=new.score))
        if new.code in (NO_LABEL, known.code) or known.code == UNKNOWN_LABEL:
            self.counts.repeated += 1
            return None
        if known.code != NO_LABEL and self._labels[known.code] == self._default:
            self._pace.count_overturned()
        self._ids.put(replace(known, code=new.code))
        if waiting:
            return self._label_in_time(known.seq, waiting, new)
        return self._label_too_late(known, self._labels[new.code])

    def _enqueue(self, key: int, row: Row) -> bool:
        """Let an event or an early label wait, if there is room."""
        is_event = row.body is not None
        if self._admission.max_size and is_event:
            self._make_room()
        seq = self._queue.end
        self._keep_score(seq, row)
        if not self._admission.admits(key, is_event, self.counts.waiting):
            self.counts.overflowed += 1
            if is_event:
                self._ids.put(Entry(key, LEFT_OUT, seq, row.since, row.code))
                self._queue.append(None)  # its place leads to its score
            return False
        self._ids.put(Entry(key, EVENT if is_event else EARLY_LABEL, seq, row.since, row.code))
        self._queue.append(row)
        self.counts.waiting += 1
        # The wall clock's own times are right, even while it is behind.
        if row.since > self._clock.now and not self._clock.is_catching_up:
            self._ahead.append((self._clock.n_stamps, seq))
        if is_event and row.code != NO_LABEL:
            self._hold(row.code, delay=0)
        return True

    def _keep_score(self, seq: int, row: Row) -> None:
        if row.score:  # a time that is wrongly far ahead would keep all the later scores too
            self.tables.scores.keep(seq, min(row.since, self._clock.now), row.score)
            self.tables.scores.forget(self._queue.first, self._forgets_before(for_label=False))

    def _make_room(self) -> None:
        """Events that are not expected to get a label must not keep out those that may."""
        first = self._queue.first
        if first < self._next and self._admission.is_full(self.counts.waiting):
            row = self._queue.get(first)
            if row and row.body is not None:
                self._remove(first, row)
                self.counts.overflowed += 1

    def _hold(self, code: int, delay: float) -> None:
        self.counts.held += 1
        self._pace.count_first_label(is_default=self._labels[code] == self._default)
        now = self._clock.now
        self._pace.watermark.observe(code, delay, now, self._queue.end, len(self._classes))

    def _label_in_time(self, seq: int, waiting: Row, label: Row) -> Change | None:
        self._queue.put(seq, _labelled(waiting, label))
        if waiting.code != NO_LABEL:
            self.counts.corrections += 1
            return Change(self._labels[waiting.code], in_time=True)
        self._n_in_time += 1
        self._hold(label.code, delay=label.since - waiting.since)
        if seq < self._next:
            self._out_of_order = seq
        return None

    def _label_too_late(self, known: Entry, y: Label) -> Change | None:
        if known.kind == LEFT_OUT:
            self.counts.overflowed += 1
            return None
        self.counts.late_labels += 1
        self._n_late_in_a_row += 1
        old = self.label_of(known.code)
        if old is None or old == y:
            return None
        self.counts.corrections += 1
        self.prior.count_correction(old, y, known.since)
        return Change(old, in_time=False)

    @property
    def n_overtaken(self) -> int:
        """The late labels since the last event, if they are more than have ever come in time."""
        return self._n_late_in_a_row if self._n_late_in_a_row > self._n_in_time else 0

    def label_of(self, code: int) -> Label:
        return self._default if code == NO_LABEL else self._labels[code]

    # What a loop knows of its source.

    def expect_backlog(self) -> None:
        if self._is_timed:
            self._clock.expect_backlog()

    def catch_up(self, is_final: bool) -> None:
        """The source has no more messages now, or with `is_final` ever."""
        self._clock.catch_up()
        if is_final:
            self._pace.expect_no_more_labels()

    # Letting events out.

    def next_due(self) -> Due | None:
        """The next event, if any. Without a default, one is given once as it is passed over."""
        queue = self._queue
        if self._out_of_order is not None:
            seq, self._out_of_order = self._out_of_order, None
            if row := queue.get(seq):
                return Due(seq, row, self._labels[row.code])
        cutoff = self._clock.now - self._max_age
        while (seq := queue.first) < queue.end:
            row = queue.get(seq)
            if row is None:
                queue.remove(seq)
            elif row.since >= cutoff:
                break
            elif row.body is None:
                self._remove(seq, row)
                self.counts.expired_labels += 1
            else:
                self._pace.watermark.last_expired = seq
                if (y := self.label_of(row.code)) is not None:
                    return Due(seq, row, y)
                self._remove(seq, row)
                self.counts.expired_events += 1
                if seq >= self._next:
                    return Due(seq, row, None)
        if self.counts.held and self._pace.allows_early_release:
            return self._next_in_order()
        return None

    def _next_in_order(self) -> Due | None:
        queue = self._queue
        self._next = max(self._next, queue.first)
        while self._next < queue.end:
            row = queue.get(self._next)
            if row and row.body is not None:
                if self._clock.now - row.since < self._min_age:
                    return None
                if row.code != NO_LABEL:
                    return Due(self._next, row, self._labels[row.code])
                n_behind = min(self._next - queue.first, self.counts.waiting)
                if not self._pace.skips(row.since, n_behind):
                    return None
                self._pace.n_skipped += 1
                if self._default is None:
                    self._next += 1
                    return Due(self._next - 1, row, None)
            self._next += 1
        return None

    def lag(self) -> float:
        """About how many events are learned while one waits. Call it for each that is learned."""
        return self._backlog.lag_at(max(self._next, self._queue.first), self._queue.end)

    def release(self, due: Due, was_refused: bool) -> None:
        if not was_refused:
            self._count_outcome(due)
        self._remove(due.seq, due.row)

    def _count_outcome(self, due: Due) -> None:
        if due.row.code == NO_LABEL:
            self.counts.defaulted += 1
        else:
            self.prior.count_learned(due.y, due.row.since)

    def _remove(self, seq: int, row: Row) -> None:
        self._queue.remove(seq)
        self.counts.waiting -= 1
        self._admission.depart(row)
        if row.body is None:
            return
        if row.code != NO_LABEL:
            self.counts.held -= 1
        if seq < self._next:
            self._pace.n_skipped -= 1


def _labelled(event: Row, label: Row) -> Row:
    return replace(event, code=label.code, rate=label.rate)
