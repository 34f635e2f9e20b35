"""A stream sampler's books: the counts, the pivot, and what each class is owed.

`controller` has the equations, and makes the decisions from these.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from heapq import heapify, heapreplace
from operator import attrgetter

from streamsample.core.labels import Label, as_label, check_class_count
from streamsample.core.presence import ESTABLISHED, PATIENCE, Tally, to_balance
from streamsample.core.rates import Method, acceptance_rates
from streamsample.core.stream_target import StreamTarget
from streamsample.core.targets import multiplier_shares

# Forgetting this seldom also rides out a burst. Of bursts of 1,000 rare events all are kept, and
# with a review every 32 events 86%.
REVIEW_EVERY = 1_024
REVIEW_PER_CLASS = 16  # events that pay for a visit to one class; 2.7 times as quick at 1,000


class Ledger:
    """The tallies of a stream, and what follows from them."""

    def __init__(self, method: Method, memory: float | None, feedback: bool) -> None:
        self.method = method
        self.memory = memory
        self.feedback = feedback
        self.is_bare = not memory and not feedback  # the formula alone, on all events so far
        self.target = StreamTarget()
        self.tallies: dict[Label, Tally] = {}
        self.stream = Tally(None, share=1.0)  # all classes together
        self.review_at = 0.0  # a count of the stream
        self.n_reviews = 0
        self.n_targets = 0

        # `rebuild` works these out from the tallies.
        self.pivot = self.stream
        self.is_waiting = False  # for a second class
        self.settled: dict[Label, Tally] = {}  # those whose arrival changes no one's presence
        self._contenders: list[Tally] = []  # those that could be the pivot,
        self._loads: list[tuple[float, int]] = []  # and a heap of them, when under-sampling

    def observe(self, y: Label) -> Tally:
        """Count an event of a valid label that is used once, whatever its rate."""
        tally = self.settled.get(y) or self._admit(y)
        tally.count += 1.0
        if tally.share:
            tally.kept += 1.0
        self.stream.count += 1.0
        if self.stream.count >= self.review_at:
            self.review({})
        elif self.method == "under":
            self.pivot = self._scarcest()
        elif tally is not self.pivot:
            self.choose_pivot()
        return tally

    def quota(self, tally: Tally) -> float:
        """The uses that the formula gives to a class's recent events."""
        if tally.preset is None:
            return tally.share * self.pivot.count / self.pivot.share
        return tally.preset * tally.count

    def owed(self, tally: Tally) -> float:
        return self.quota(tally) + tally.credit - tally.kept

    def set_owed(self, tally: Tally, owed: float) -> None:
        tally.credit = owed + tally.kept - self.quota(tally)

    def choose_pivot(self) -> None:
        if self.method == "under":
            self.pivot = self._scarcest()
        else:
            self.pivot = max(self._contenders, key=attrgetter("load"))

    def _scarcest(self) -> Tally:
        """The class with the least load. Loads only grow, so those in the heap are lower bounds."""
        while True:
            bound, place = self._loads[0]
            tally = self._contenders[place]
            load = tally.count / tally.share
            if load <= bound:
                return tally
            heapreplace(self._loads, (load, place))

    def review(self, coming: Mapping[Tally, int]) -> None:
        """Decide who takes part, and forget, with an eye on the block that is `coming`.

        This moves the quotas, but leaves what the classes are owed.
        """
        tallies = self.tallies.values()
        debts = {tally: self.owed(tally) for tally in tallies if tally.balanced}
        start = self.stream.seen
        end = start + sum(coming.values())
        for tally in tallies:
            tally.review(tally.seen + coming.get(tally, 0), start, end)
            tally.balanced = False
            tally.stale_at = 0.0
        balanced = to_balance(tallies, wait=not self.is_bare)
        for tally in balanced:
            tally.balanced = True

        if self.memory and len(balanced) > 1:
            self._forget(self.memory, balanced, debts)
        self._preset_rates(balanced, coming)
        if self.method == "hybrid":
            self._share_budget(balanced)
        self.rebuild()
        was_waiting = len(debts) < 2  # then the second class takes its whole quota as its debt
        for tally in tallies:
            if tally.balanced and tally in debts:
                self.set_owed(tally, debts[tally])
            elif not was_waiting:
                self.set_owed(tally, 0.0)

        period = self.period
        if self.target.multiplier:  # its first presets rest on few events
            period = min(period, max(end, len(tallies)))
        self.review_at = self.stream.count + period
        self.n_reviews += 1

    def _forget(self, memory: float, balanced: list[Tally], debts: dict[Tally, float]) -> None:
        """Scale the counts so that they reach back over `memory` events of the rarest class."""
        rarest = min(balanced, key=attrgetter("count"))
        if rarest.count > memory:
            factor = memory / rarest.count
            for tally in (*self.tallies.values(), self.stream):
                tally.scale(factor)
            if self.pivot in debts:  # at a rate of 1 it cannot settle its debt, so that fades too
                debts[self.pivot] *= factor
        elif rarest not in debts and len(debts) > 1:
            # It has only now come. The others must reach further back, or its burst looks common.
            next_rarest = min(debts, key=attrgetter("count"))
            factor = min(next_rarest.seen, PATIENCE) / max(next_rarest.count, memory)
            if factor > 1.0:
                for tally in debts:
                    tally.scale(factor)
                self.stream.scale(sum(t.count for t in self.tallies.values()) / self.stream.count)

    @property
    def period(self) -> int:
        """Events between reviews. One visits every class, so they are rarer with many."""
        return max(REVIEW_EVERY, REVIEW_PER_CLASS * len(self.tallies))

    def _preset_rates(self, balanced: list[Tally], coming: Mapping[Tally, int]) -> None:
        target = self.target
        counts = target.actual
        shares = target.shares
        if target.multiplier and balanced:
            counts = {tally.label: tally.count + coming.get(tally, 0) for tally in balanced}
            if len(counts) == 1 and not self.is_bare:  # the second class is very rare, if it comes
                counts[object()] = 1e-9
            shares = multiplier_shares(counts, target.multiplier)
        rates = {}
        if counts and shares:
            rates = acceptance_rates(
                counts, shares, self.method, sampling_rate=target.sampling_rate
            )
        for label, tally in self.tallies.items():
            if label in rates:
                tally.preset = rates[label]
            else:
                tally.preset = None if tally.balanced else target.rate_apart(label)

    def _share_budget(self, balanced: list[Tally]) -> None:
        """Give the stream, which is the hybrid's pivot, the share that makes the quotas add up.

        They must come to `sampling_rate` uses for each event, less what the other classes take.
        """
        if self.target.actual:  # every rate is preset
            return
        shares = sum(tally.share for tally in balanced)
        if self.is_bare and self.target.shares:
            shares = 1.0  # the bare formula leaves room for the classes that have not come
        elif not self.is_bare and not self.target.shares:
            shares = max(shares, 2.0)  # one class alone leaves room for a second
        taken = sum(self.quota(t) for t in self.tallies.values() if not t.balanced)
        n_events = self.stream.count + 1.0  # so that the budget is above 0
        budget = self.target.sampling_rate - taken / n_events
        self.stream.share = (shares or 1.0) / budget

    def rebuild(self) -> None:
        """Work out what follows from the tallies."""
        tallies = self.tallies.values()
        self.settled = {t.label: t for t in tallies if self._is_settled(t)}
        contenders = [tally for tally in tallies if tally.preset is None]
        self.is_waiting = len(contenders) == 1 and self.target.shares is None and not self.is_bare
        if self.is_waiting or not contenders:
            contenders.append(Tally(None, share=1.0))  # stands for a class that has yet to come
        if self.method == "hybrid":
            contenders = [self.stream]
        self._contenders = contenders
        if self.method == "under":
            self._loads = [(tally.load, place) for place, tally in enumerate(contenders)]
            heapify(self._loads)
        self.choose_pivot()

    def _is_settled(self, tally: Tally) -> bool:
        if tally.share:
            return tally.balanced and not tally.away
        return self.target.allows(tally.label)

    def aim(self, target: StreamTarget) -> None:
        """Take a new target, and write off the debts of the old one."""
        self.target = target
        self.n_targets += 1
        named = target.shares or {}
        self.tallies = {c: tally for c, tally in self.tallies.items() if tally.seen or c in named}
        position = self.stream.seen
        for label in named:
            if label not in self.tallies:
                self.tallies[label] = Tally(label, last_at=position)
        for label, tally in self.tallies.items():
            tally.present_from = 0 if label in named else max(tally.present_from, 1)
            tally.share = target.share(label)
            tally.balanced = False
            tally.forget_rate()
        self.review({})
        for tally in self.tallies.values():
            self.set_owed(tally, 0.0)

    def serve_binary(self, model: str) -> None:
        """Take only the labels that this binary model can learn."""
        target = replace(self.target, binary_model=model)
        target.check_binary(self.tallies)
        self.target = target

    def _admit(self, y: Label) -> Tally:
        """The tally of a class that is not settled. If its event settles it, a review is due.

        With many classes that would cost too much, so they wait for the next regular one.
        """
        tally = self.tally_of(y)
        is_cheap = REVIEW_PER_CLASS * len(self.tallies) <= REVIEW_EVERY
        # A tensor comes here even if its class is settled.
        if (is_cheap or self.is_bare) and tally.label not in self.settled:
            is_present = tally.seen + 1 >= tally.present_from
            if is_present or self.is_bare or len(self.settled) < 2:
                self.review_at = 0.0
        return tally

    def tally_of(self, y: Label) -> Tally:
        """A class's tally, which is new if the class is. A refused label changes nothing."""
        label = as_label(y, self.target.shares)
        tally = self.tallies.get(label)
        if tally is None or not tally.share:
            self.check(label)
        if tally is None:
            tally = Tally(label, share=1.0, preset=self.target.rate_apart(label))
            tally.present_from = ESTABLISHED
            tally.counted_from = self.stream.seen
            self.tallies[label] = tally
        return tally

    def check(self, *labels: Label) -> None:
        """Refuse labels that the target does not allow."""
        unsettled = [label for label in labels if label not in self.settled]
        if unsettled:
            self.target.check(unsettled, self.tallies)
            new = sum(label not in self.tallies for label in unsettled)
            if new:
                check_class_count(len(self.tallies) + new)
