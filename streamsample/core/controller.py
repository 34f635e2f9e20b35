"""How often to use each event of a stream: running counts, one formula and one feedback rule.

**Counts.** Each class has a count of its recent events. At a *review*, every 1,024 events, all
counts are scaled down together until the smallest is no more than `memory`.

**The formula** is rejection sampling with desired ratios, from Max Halford's post
(https://maxhalford.github.io/blog/undersampling-ratios/). The *pivot* is the class with the least
count for its desired share, or the most when over-sampling. Its events are used once each. For
any other class

    quota = share * count(pivot) / share(pivot)
    base = quota / count

In the hybrid method the whole stream takes the pivot's place. With a multiplier or a known mix,
the base rate is *preset* by `acceptance_rates`, and the quota is base * count.

**Feedback.** Counts lag behind a change, and coins are noisy. So a ledger that does not forget
holds what each class is owed: the growth of its quota, less its uses. The acceptance rate is

    rate = f(g(base) + owed / 6)

where f(z) is 2^z below 0 and 1 + z above, and g is its inverse. So a chance doubles for every six
events owed, and a repeated event gets a sixth of the debt, but never more than the debt. A class's
first events have no base rate to trust: they get the whole debt, and at least one use. So does a
block of events, as it is known in advance. A rate serves until it is *stale*: until the quota and
the uses together have moved by 6 events. So most events cost only a count and a coin.

**The bound.** When n events are under-sampled, in any order, a class that leads its quota by x is
used with a chance under 2^(-x / 6). So, except with probability p,

    uses <= quota + 6 log2(n / p) + 6

where the last term is for a stale rate. Likewise, repeats never take a class more than 7 past its
quota. A class that lags by 6 log2(1 / base) has every event used, so it falls further behind only
while its events do not come.

`presence` has the one other rule: which classes take part.
"""

from collections.abc import Mapping
from dataclasses import replace
from heapq import heapify, heapreplace
from math import ceil, exp2, isnan, log2
from operator import attrgetter
from random import Random
from typing import Any

from streamsample.core.labels import Label, as_label, check_class_count, spelling
from streamsample.core.presence import ESTABLISHED, PATIENCE, Tally, to_balance
from streamsample.core.rates import Method, acceptance_rates
from streamsample.core.targets import StreamTarget, multiplier_shares
from streamsample.core.warnings import Warner

# Forgetting this seldom also rides out a burst. Of bursts of 1,000 rare events all are kept, and
# with a review every 32 events 86%.
REVIEW_EVERY = 1_024
REVIEW_PER_CLASS = 16  # events that pay for a visit to one class; 2.7 times as quick at 1,000
# Without feedback, a jump from 1% to 10% rare events leaves a distance of 0.131, not 0.001.
DOUBLING = 6.0
MAX_REPEATS = 10_000

_COUNTS = ("count", "forgotten")
_LEDGER = ("kept", "credit", "shortfall", "preset", "rate", "stale_at")
_PRESENCE = (
    "balanced",
    "present_from",
    "counted_from",
    "away",
    "reviewed",
    "last_at",
    "longest_gap",
)


def with_feedback(base: float, owed: float) -> float:
    """The acceptance rate of a class that is owed this many uses.

    >>> with_feedback(0.125, owed=6.0), with_feedback(20, owed=60.0), with_feedback(20, owed=3.0)
    (0.25, 30.0, 3.0)
    """
    z = (log2(base) if base < 1.0 else base - 1.0) + owed / DOUBLING
    if z < 0.0:
        return exp2(z)
    if z + 1.0 < owed:
        return z + 1.0
    return owed if owed > 1.0 else 1.0


class Controller:
    """Decides on the uses of events, and alone writes the tallies."""

    def __init__(
        self, method: Method, memory: float | None, feedback: bool, max_repeats: int, rng: Random
    ) -> None:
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
        self.max_repeats = max_repeats
        self.least_rate = 1.0 if method == "over" else 0.0
        self.most_rate = 1.0 if method == "under" else float(max_repeats)
        self.rng = rng
        self._toss = rng.random
        self.warner = Warner()
        self.spellings: dict[str, Label] | None = {}  # of the text labels; None allows any

        # `rebuild` works these out from the tallies.
        self.pivot = self.stream
        self.is_waiting = False  # for a second class
        self.settled: dict[Label, Tally] = {}  # those whose arrival changes no one's presence
        self._contenders: list[Tally] = []  # those that could be the pivot,
        self._loads: list[tuple[float, int]] = []  # and a heap of them, when under-sampling

    def draw(self, y: Label, coin: float | None = None) -> int:
        """Count an event of class `y`, and return the number of times to use it.

        A caller that prefers some events brings its own `coin`: those under the rate are used.
        """
        try:
            tally = self.settled.get(y) or self._admit(y)
        except TypeError:
            tally = self._admit(y)
        tally.count += 1.0
        stream = self.stream
        stream.count += 1.0
        if stream.count >= self.review_at:
            self._warn_if_missed()
            self.review({})

        pivot = self.pivot
        if tally is pivot:
            if self._loads:
                pivot = self.pivot = self._scarcest()
            if tally is pivot:
                tally.kept += 1.0
                return 1

        if pivot.count / pivot.share >= tally.stale_at:
            self._update_rate(tally)
        if coin is None:
            coin = self._toss()
        if coin >= tally.rate:
            return 0
        uses = ceil(tally.rate - coin)  # a rate of 2.3 is two uses, and a third with chance 0.3
        tally.kept += uses
        tally.stale_at -= uses / tally.share
        return uses

    def _update_rate(self, tally: Tally) -> None:
        quota = self.quota(tally)
        rate = quota / tally.count
        tally.stale_at = 0.0
        if rate < self.least_rate and tally.preset is None:
            self.pivot = tally  # it has overtaken the fullest class
            rate = 1.0
        elif self.feedback:
            owed = quota + tally.credit - tally.kept
            if tally.preset is None and tally.count + tally.forgotten <= ESTABLISHED:
                rate = owed if owed > 1.0 else 1.0
                if rate > self.most_rate:  # the rest stays owed
                    rate = self.most_rate
            elif rate:
                rate = with_feedback(rate, owed)
                tally.stale_at = self.pivot.count / self.pivot.share + DOUBLING / tally.share
        if not self.least_rate <= rate <= self.most_rate:
            rate = self._limited(tally, rate, n_events=1)
        tally.rate = rate

    def draw_block(self, arrivals: Mapping[Tally, int]) -> dict[Tally, int]:
        """Count a block of events, and return each class's uses in it."""
        size = sum(arrivals.values())
        is_settled = all(tally.label in self.settled for tally in arrivals)
        if not is_settled or self.stream.count + size >= self.review_at:
            self.review(arrivals)
        self.stream.count += size
        for tally, n_events in arrivals.items():
            tally.count += n_events
        self.choose_pivot()

        uses = {}
        for tally, n_events in arrivals.items():
            if tally is self.pivot:
                rate = 1.0
            elif self.feedback and tally.preset is None:
                n_first = min(ESTABLISHED - (tally.seen - n_events), n_events)
                rate = max(self.owed(tally), n_first) / n_events
            elif self.feedback:
                rate = self.owed(tally) / n_events
            else:
                rate = self.quota(tally) / tally.count
            uses[tally] = ceil(n_events * self._limited(tally, rate, n_events) - self._toss())
            tally.kept += uses[tally]
            tally.forget_rate()
        self._warn_if_missed()
        return uses

    def observe(self, y: Label, uses: float = 1.0) -> Tally:
        """Count an event of a valid label whose `uses` the caller has chosen."""
        tally = self.settled.get(y) or self._admit(y)
        tally.count += 1.0
        if tally.share:
            tally.kept += uses
        self.stream.count += 1.0
        if self.stream.count >= self.review_at:
            self.review({})
        elif self.method == "under":
            self.pivot = self._scarcest()
        elif tally is not self.pivot:
            self.choose_pivot()
        return tally

    def record_uses(self, label: Label, uses: float) -> None:
        """Count further uses of events that were observed before."""
        self.tallies[label].kept += uses

    def latest_rate(self, y: Label) -> float:
        """The rate that a class's last event was drawn with, or 1 if there is none to go by."""
        tally = self.tallies.get(y)
        return 1.0 if tally is None or tally is self.pivot or isnan(tally.rate) else tally.rate

    def base_rate(self, tally: Tally) -> float:
        if tally.preset is not None:
            return min(tally.preset, self.most_rate)
        if tally is self.pivot or not tally.count:
            return 1.0
        return min(max(self.quota(tally) / tally.count, self.least_rate), self.most_rate)

    def _limited(self, tally: Tally, rate: float, n_events: int) -> float:
        """The nearest rate that the method allows. Repeats past the cap are written off."""
        if not tally.share:
            return 0.0
        if rate < self.least_rate:
            return self.least_rate
        if rate <= self.most_rate:
            return rate
        if self.method != "under":
            cut = (rate - self.most_rate) * n_events
            tally.credit -= cut
            self.warner.fall_short(tally, cut)
        return self.most_rate

    def _warn_if_missed(self) -> None:
        """Warn of a class that has had plenty of events, but under half of its due."""
        for tally in self.tallies.values():
            if self.feedback and tally.count + tally.forgotten > REVIEW_EVERY:
                owed = self.owed(tally)
                after_a_burst = REVIEW_EVERY * max(tally.share / self.pivot.share, 1.0)
                if owed > tally.kept and owed > after_a_burst:
                    self.warner.miss(tally, owed)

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
        for label in [c for c, tally in self.tallies.items() if not (tally.seen or c in named)]:
            del self.tallies[label]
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
            if self.spellings is not None and isinstance(label, str):
                self.spellings[spelling(label)] = label
        return tally

    def check(self, *labels: Label) -> None:
        """Refuse labels that the target does not allow."""
        unsettled = [label for label in labels if label not in self.settled]
        if unsettled:
            self.target.check(unsettled, self.tallies)
            if new := [label for label in unsettled if label not in self.tallies]:
                check_class_count(len(self.tallies) + len(new))
                self._check_spellings(new)

    def _check_spellings(self, new: list[Label]) -> None:
        """As a class of its own, a rare misspelling would set the level for all the others."""
        if self.spellings is None:
            return
        among_new: dict[str, Label] = {}
        for label in new:
            if isinstance(label, str):
                key = spelling(label)
                other = self.spellings.get(key) or among_new.setdefault(key, label)
                if other != label:
                    raise ValueError(
                        f"the labels {other!r:.80} and {label!r:.80} differ only in case or "
                        "spaces; spell them alike, or name both in desired_dist"
                    )

    def state(self) -> dict[str, Any]:
        """What a pickle or a checkpoint keeps, as plain data. The rest is rebuilt."""
        return {
            "classes": {
                label: _fields(tally, *_COUNTS, *_LEDGER, *_PRESENCE)
                for label, tally in self.tallies.items()
            },
            "stream": _fields(self.stream, "share", *_COUNTS),
            "pivot": self.pivot.label,
            "review_at": self.review_at,
            "n_reviews": self.n_reviews,
            "n_targets": self.n_targets,
            "binary_model": self.target.binary_model,
            "spellings": self.spellings,
            "warned": sorted(self.warner.given),
            "rng": self.rng.getstate(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take over a stored state. The options must be the same."""
        self.target = replace(self.target, binary_model=state["binary_model"])
        self.tallies = {
            label: Tally(label, self.target.share(label), **fields)
            for label, fields in state["classes"].items()
        }
        self.stream = Tally(None, **state["stream"])
        self.review_at = state["review_at"]
        self.n_reviews = state["n_reviews"]
        self.n_targets = state["n_targets"]
        self.warner.given = set(state["warned"])
        self.spellings = state.get("spellings")
        self.rng.setstate(state["rng"])
        if "pivot" not in state:  # an older release had no ledger like this one, so all start level
            self.aim(self.target)
            return
        self.rebuild()
        # Of classes whose loads are level, the one that got there first is the pivot.
        self.pivot = self.tallies.get(state["pivot"], self.pivot)


def _fields(tally: Tally, *names: str) -> dict[str, Any]:
    return {name: getattr(tally, name) for name in names}
