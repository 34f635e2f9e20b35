"""Decides when each event is learned, and with which label.

To learn an event when its label comes would favour the class whose labels are quickest. So events
wait in one queue, and leave it in order:

- at `max_age`, with their label or the default, or else they are dropped;
- sooner, if the `Pace` allows: once they have their label, and each event before them has either
  left or been passed over. Such an event goes on waiting, and if its label comes after all, it is
  learned out of turn.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from math import inf
from typing import Any, NamedTuple

from msgspec.structs import replace

from streamsample.core.labels import Label
from streamsample.service.errors import CheckpointError
from streamsample.service.join.admission import Admission
from streamsample.service.join.clock import Clock
from streamsample.service.join.ids import EARLY_LABEL, EVENT, LEFT_OUT, Entry
from streamsample.service.join.pace import Pace
from streamsample.service.join.prior import REMEMBERED, LatePrior
from streamsample.service.join.queue import NO_LABEL, Row
from streamsample.service.join.settings import Join, as_number
from streamsample.service.join.tables import Tables
from streamsample.service.join.watermark import Watermark
from streamsample.service.records import Counters
from streamsample.service.store.database import Changes, Database

REPEATS_WITHIN = 2  # times `max_age`; after that an event with the same id is a new one
UNKNOWN_LABEL = -2  # format 1 did not store the label that an event was learned with
INHERITED_EVERY = 4

Learn = Callable[[Row, Label], bool]
"""Takes an event's row and its label, and says whether the model took the event."""


class Change(NamedTuple):
    """A label has replaced the `old` one."""

    old: Label
    in_time: bool


class WaitingRoom:
    """The state of a `Join`. `default` is its default label, as one of the model's `classes`."""

    def __init__(
        self,
        join: Join,
        default: Label,
        database: Database,
        learn: Learn,
        counters: Counters,
        classes: dict[Label, Label],
        state: dict[str, Any],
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
        self._max_age = as_number(join.max_age)
        self._min_age = -inf if join.min_age is None else as_number(join.min_age)
        self._default = default
        self._learn = learn
        self._counters = counters
        self._classes = classes

        self.tables = Tables(database, state.get("tables", {}))
        self._queue = self.tables.queue
        self._ids = self.tables.ids
        self.clock = Clock(**state.get("clock", {} if join.is_timed else {"now": 0}))
        self.prior = LatePrior(self._default, self._max_age, state.get("prior", {}))
        self._pace = Pace(default is not None, self._max_age, state.get("pace", {}))
        self._admission = Admission(join.max_size, counters, **state.get("admission", {}))
        self._codes = {y: code for code, y in enumerate(state.get("labels", ()))}
        self._labels: list[Label] = list(self._codes)  # those that messages have carried
        self._turn: int = state.get("turn", 0)  # the rows before it have been passed over
        self._undated_from: int | None = state.get("undated_from")
        self._inherited_until: int = state.get("inherited_until", 0)
        self.has_ids = bool(state)

    def state(self) -> dict[str, Any]:
        return {
            "has_ids": self.has_ids,
            "timed": self._is_timed,
            "tables": self.tables.state(),
            "clock": asdict(self.clock),
            "prior": self.prior.state(),
            "pace": self._pace.state(),
            "admission": self._admission.state(),
            "labels": list(self._labels),
            "turn": self._turn,
            "undated_from": self._undated_from,
            "inherited_until": self._inherited_until,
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

    def _forgets_before(self, for_label: bool) -> float:
        windows = REMEMBERED if for_label and self._default is not None else REPEATS_WITHIN
        return self.clock.now - windows * self._max_age

    def advance(self, stamp: float | None, is_event: bool) -> float:
        """Move the clock for a message, end the waits that are over, and return its time."""
        self.has_ids = True
        clock = self.clock
        queue = self._queue
        if self._is_timed:
            time = clock.tick(stamp, self._max_age)
            if is_event and clock.goes_back_for(stamp, self._max_age):
                time = clock.now
                self._forget_the_future()
            if self._undated_from is not None or not clock.is_sure:
                self._settle_dates()
        else:
            time = clock.now = clock.now + is_event
        if clock.now > self.prior.cohort_end:
            self.prior.advance(clock.now)
        cutoff = clock.now - self._max_age
        while queue.first < queue.end:
            row = queue.get(queue.first)
            if row is None:
                queue.remove(queue.first)
            elif row.since < cutoff:
                self._expire(queue.first, row)
            else:
                break
        return time

    def _forget_the_future(self) -> None:
        self._undated_from = self._queue.first
        self._pace.watermark = Watermark(self._max_age, {})
        self.prior.cohort_end = -inf

    def _settle_dates(self) -> None:
        """Rows that came while the clock was in doubt have their own time, which may be wrong."""
        queue = self._queue
        now = self.clock.now
        if self._undated_from is None:
            self._undated_from = queue.end
        if self.clock.is_sure:
            for seq in range(max(self._undated_from, queue.first), queue.end):
                if (row := queue.get(seq)) and row.since > now:
                    queue.put(seq, replace(row, since=now))
            self._undated_from = None

    def _expire(self, seq: int, row: Row) -> None:
        if row.body is None:
            self._remove(seq, row)
            self._counters.expired_labels += 1
            return
        self._pace.watermark.last_expired = seq
        if row.code == NO_LABEL and self._default is None:
            self._remove(seq, row)
            self._counters.expired_events += 1
        else:
            self._release(seq, row)

    def add(
        self,
        key: int,
        known: Entry | None,
        body: bytes | None,
        score: bytes | None,
        y: Label,
        rate: float,
        time: float,
    ) -> Change | None:
        """Take an event (its `body` and `score`), a label or both. `known` is from `find`."""
        code = NO_LABEL if y is None else self._code(y)
        row = Row(time, code, rate, self._admission.arrivals, body, score)
        change = None
        if known is None:
            self._enqueue(key, row)
        else:
            change = self._add_to(known, row)
        if self._counters.held and self._pace.allows_early_turns:
            self._release_in_order()
        return change

    def _add_to(self, known: Entry, new: Row) -> Change | None:
        waiting = self._queue.get(known.seq)
        if known.kind == EARLY_LABEL and waiting is None:  # it has just expired
            self._enqueue(known.key, new)
            return None
        if known.kind == EARLY_LABEL and waiting and new.body is not None:
            self._remove(known.seq, waiting)
            event = _labelled(new, waiting) if new.code == NO_LABEL else new
            if not self._enqueue(known.key, event):
                self._admission.count_overflow()  # the label goes with it
            return None
        if new.code in (NO_LABEL, known.code) or known.code == UNKNOWN_LABEL:
            self._counters.repeated += 1
            return None
        if known.code != NO_LABEL and self._labels[known.code] == self._default:
            self._pace.count_overturned()
        self._ids.put(replace(known, code=new.code))
        if waiting:
            return self._label_in_time(known.seq, waiting, new)
        return self._label_too_late(known, self._labels[new.code])

    def _code(self, y: Label) -> int:
        if y not in self._codes:
            self._codes[y] = len(self._labels)
            self._labels.append(y)
        return self._codes[y]

    def _enqueue(self, key: int, row: Row) -> bool:
        """Let an event or an early label wait, if there is room."""
        is_event = row.body is not None
        if self._admission.max_size and is_event:
            self._make_room()
        if not self._admission.admits(key, is_event):
            if is_event:
                self._ids.put(Entry(key, LEFT_OUT, -1, row.since, row.code))
            return False
        kind = EVENT if is_event else EARLY_LABEL
        self._ids.put(Entry(key, kind, self._queue.end, row.since, row.code))
        self._queue.append(row)
        self._counters.waiting += 1
        if is_event and row.code != NO_LABEL:
            self._hold(row.code, delay=0)
        return True

    def _make_room(self) -> None:
        """Events that are not expected to get a label must not keep out those that may."""
        first = self._queue.first
        if first < self._turn and self._admission.is_full:
            row = self._queue.get(first)
            if row and row.body is not None:
                self._remove(first, row)
                self._admission.count_overflow()

    def _hold(self, code: int, delay: float) -> None:
        self._counters.held += 1
        self._pace.count_first_label(is_default=self._labels[code] == self._default)
        now = self.clock.now
        self._pace.watermark.observe(code, delay, now, self._queue.end, len(self._classes))

    def _label_in_time(self, seq: int, waiting: Row, label: Row) -> Change | None:
        labelled = _labelled(waiting, label)
        self._queue.put(seq, labelled)
        if waiting.code != NO_LABEL:
            return Change(self._labels[waiting.code], in_time=True)
        self._hold(label.code, delay=label.since - waiting.since)
        if seq < self._turn:
            self._release(seq, labelled)
        return None

    def _label_too_late(self, known: Entry, y: Label) -> Change | None:
        if known.kind == LEFT_OUT:
            self._admission.count_overflow()
            return None
        self._counters.late_labels += 1
        old = self._label(known.code)
        if old is None or old == y:
            return None
        self.prior.count_correction(old, y, known.since)
        return Change(old, in_time=False)

    def _label(self, code: int) -> Label:
        return self._default if code == NO_LABEL else self._labels[code]

    def _release_in_order(self) -> None:
        queue = self._queue
        self._turn = max(self._turn, queue.first)
        while self._counters.held and self._turn < queue.end:
            row = queue.get(self._turn)
            if row and row.body is not None:
                if self.clock.now - row.since < self._min_age:
                    return
                if row.code != NO_LABEL:
                    self._release(self._turn, row)
                elif self._pace.passes_over(row.since, self._turn - queue.first):
                    self._pace.passed_over += 1
                else:
                    return
            self._turn += 1

    def finish(self) -> None:
        """No more labels will come. Learn those that are held, if they are a fair sample."""
        self._pace.expect_no_more_labels()
        if self._pace.allows_early_turns:
            self._release_in_order()

    def _release(self, seq: int, row: Row) -> None:
        """Let an event leave the queue for the model. If the model is broken, it stays."""
        inherited = self.tables.inherited
        if seq < self._inherited_until:
            # Format 1 learned an event when its label came, so those that it left waiting lack
            # the quick class. In one stretch they would ruin the prior, so they are spread out.
            inherited.append(row)
            self._counters.waiting += 1
            self._remove(seq, row)
            return
        self._train(row)
        self._remove(seq, row)
        if inherited.first < inherited.end and seq % INHERITED_EVERY == 0:
            oldest = inherited.get(inherited.first)
            assert oldest
            self._train(oldest)
            inherited.remove(inherited.first)
            self._counters.waiting -= 1

    def _train(self, row: Row) -> None:
        y = self._label(row.code)
        if not self._learn(row, y):
            return
        if row.code == NO_LABEL:
            self._counters.defaulted += 1
        else:
            self.prior.count_learned(y, row.since)

    def _remove(self, seq: int, row: Row) -> None:
        self._queue.remove(seq)
        self._counters.waiting -= 1
        if row.body is None:
            self._admission.labels -= 1
            return
        if row.arrival >= self._admission.departed:
            self._admission.departed = row.arrival + 1
        if row.code != NO_LABEL:
            self._counters.held -= 1
        if seq < self._turn:
            self._pace.passed_over -= 1


def _labelled(event: Row, label: Row) -> Row:
    return replace(event, code=label.code, rate=label.rate)
