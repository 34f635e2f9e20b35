"""Stands between the join and the model, and lets only a fair sample through.

With an audit, that is the events which were reviewed. And it is none while `Fairness` finds the
labels unfair. That test takes time, in which a model would already be spoilt. So while it is in
doubt, the events wait in a quarantine, and then they are all learned or all withheld.
"""

from math import isnan
from typing import Any

from msgspec import Struct

from streamsample.core.labels import Label
from streamsample.core.sampler import StreamSampler
from streamsample.service.fairness import Fairness
from streamsample.service.first_score import FirstScore, unpacked
from streamsample.service.join.state import Due, JoinState
from streamsample.service.join.tables import NO_LABEL, Queue
from streamsample.service.quality import MEMORY

LONGEST_QUARANTINE = 1_000_000  # events, as a doubt stays for as long as no label comes
MATURE = 50  # positives learned; before that, a good model expects many misses that it never has


class Turn(Struct, gc=False):
    """An event that is due, what was published for it, and the queue that holds it."""

    due: Due
    first: FirstScore
    queue: Queue


class FairSample:
    """`next_turn` and `release` stand in for the join's. `sampler` has the classes' counts."""

    def __init__(
        self, join: JoinState, sampler: StreamSampler | None, state: dict[str, Any]
    ) -> None:
        self._join = join
        self._sampler = sampler
        self._quarantine = join.tables.quarantine
        self.fairness = Fairness(join.prior.default, state.get("fairness", {}))
        self.n_withheld: int = state.get("n_withheld", 0)
        self._last_tested: int | None = state.get("last_tested")  # a fit can hold its event up
        self._is_mature: bool = state.get("is_mature", False)
        self._is_final = False
        # The `Monitor` sees only what is learned, but this is known whenever alerts get labels.
        self.precision: float | None = state.get("precision")
        self._n_alerts: int = state.get("n_alerts", 0)

    def state(self) -> dict[str, Any]:
        return {
            "fairness": self.fairness.state(),
            "n_withheld": self.n_withheld,
            "last_tested": self._last_tested,
            "is_mature": self._is_mature,
            "precision": self.precision,
            "n_alerts": self._n_alerts,
        }

    @property
    def n_quarantined(self) -> int:
        return self._quarantine.end - self._quarantine.first

    def expect_no_more_labels(self) -> None:
        self._is_final = True

    def next_turn(self, positive: Label) -> Turn | None:
        join, quarantine, fairness = self._join, self._quarantine, self.fairness
        while True:
            if quarantine.first < quarantine.end and (turn := self._next_from_quarantine()):
                return turn
            if not (due := join.next_due()):
                return None
            first = unpacked(due.row.score)
            is_reviewed = not first.audit_rate or first.audit or first.flags(positive)
            if is_reviewed and due.seq != self._last_tested:
                self._test(due, first, positive)
            if due.y is None:
                continue
            if not is_reviewed:
                self.n_withheld += 1
            elif fairness.is_in_doubt or quarantine.first < quarantine.end:
                quarantine.append(due.row)
            else:
                self._last_tested = due.seq
                return Turn(due, first, join.tables.queue)
            join.release(due, was_refused=False)

    def _next_from_quarantine(self) -> Turn | None:
        quarantine = self._quarantine
        if self.fairness.cause:
            self.n_withheld += self.n_quarantined
            while quarantine.first < quarantine.end:
                quarantine.remove(quarantine.first)
            return None
        may_wait = self.n_quarantined <= LONGEST_QUARANTINE and not self._is_final
        if self.fairness.is_in_doubt and may_wait:
            return None
        row = quarantine.get(quarantine.first)
        assert row
        due = Due(quarantine.first, row, self._join.label_of(row.code))
        return Turn(due, unpacked(row.score), quarantine)

    def _test(self, due: Due, first: FirstScore, positive: Label) -> None:
        fairness = self.fairness
        label = None if due.row.code == NO_LABEL else due.y
        proba = first.probabilities if first.ready else None
        if proba and isnan(sum(proba.values())):
            proba = None
        if proba and positive is not None:
            if not self._is_mature and (label == positive or self._last_tested is None):
                self._is_mature = not self._sampler or self._sampler.seen[positive] >= MATURE
            p = proba.get(positive, 0.0) if self._is_mature else 0.0
            fairness.note_flag(p, label, first.flags(positive), bool(first.audit_rate))
        elif not first.ready:
            fairness.note_unready(label)
        if self._join.prior.default is None:  # with one, a class is meant to get no labels
            seen = self._sampler.seen if self._sampler and not proba else {}
            fairness.note_class(proba or (seen if len(seen) > 1 else {}), label, positive)
        fairness.judge()
        if due.y is not None and first.flags(positive):
            self._n_alerts = min(self._n_alerts + 1, MEMORY)
            before = self.precision or 0.0
            self.precision = before + ((due.y == positive) - before) / self._n_alerts

    def release(self, turn: Turn, was_refused: bool) -> None:
        if turn.queue is self._quarantine:
            self._quarantine.remove(turn.due.seq)
        else:
            self._join.release(turn.due, was_refused)
