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

`presence` has the one other rule: which classes take part. `ledger` keeps the books.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, exp2, isnan, log2
from random import Random

from streamsample.core.labels import Label
from streamsample.core.ledger import REVIEW_EVERY, Ledger
from streamsample.core.presence import ESTABLISHED, Tally
from streamsample.core.rates import Method
from streamsample.core.warnings import Warner

# Without feedback, a jump from 1% to 10% rare events leaves a distance of 0.131, not 0.001.
DOUBLING = 6.0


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


class Controller(Ledger):
    """Decides on the uses of events, and enters them in the ledger."""

    def __init__(
        self, method: Method, memory: float | None, feedback: bool, max_repeats: int, rng: Random
    ) -> None:
        super().__init__(method, memory, feedback)
        self.max_repeats = max_repeats
        self.least_rate = 1.0 if method == "over" else 0.0
        self.most_rate = 1.0 if method == "under" else float(max_repeats)
        self.rng = rng
        self._toss = rng.random
        self.warner = Warner()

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
