"""Thresholds on a calibrated probability p, each of which follows a goal.

**Cost.** If a miss costs c false alarms, an alert pays where p c > 1 - p (Elkan 2001, "The
foundations of cost-sensitive learning"):

    threshold = 1 / (1 + c)

**F-beta.** The best threshold is the best score over 1 + beta^2 (Lipton, Elkan and Naryanaswamy
2014, "Optimal thresholding of classifiers to maximize F1 measure"). The recent score stands in for
the best, so the two climb together:

    threshold = hits / (beta^2 positives + alerts)

**An alert rate or a recall** is a share of the scores to flag: of all events, or of the positives.
The threshold is a quantile of the recent ones. As in the sampler, a ledger holds the alerts that
are owed, which makes up for the quantile's lag behind a change:

    logit(share of the recent scores above the threshold) = logit(share) + sinh(owed / slack)

That is gentle on a debt within the slack, and steep beyond it. A recall has a slack of 6, which is
about what chance explains. An alert rate has a quarter of its horizon's alerts, and its quantile
reaches back over that horizon. So a quiet week saves alerts, and a wave spends them.

If each positive that is learned stands for k, as with late labels, the first two count k of it.
"""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Mapping
from math import ceil, exp, sinh
from typing import Any, Self

import numpy as np

from streamsample._migrations.goals import upgraded_share
from streamsample._utils.checks import check_number
from streamsample._utils.state import stored_as
from streamsample.online.platt import logit, sigmoid

MEMORY = 100  # positives, or scores on the rarer side of the threshold
# Without the ledger, an alert rate of 1% is off by a quarter on average, not by a twentieth.
SLACK = 6.0  # alerts
# Positives to start from, with a precision and a recall of a half. With 1, a young model's misses
# pull the threshold down and bring a flood of alerts, which costs 0.006 of F1.
HEAD_START = 20.0
OVERDUE = 20.0  # expected positives with none learned, which prompt labels all but never give
MOST_SCORES = 100_000  # that are kept, however small the share
SORTS = 16  # for each turnover of the scores
# Alerts. At 3%, the precision is 0.03 above a tight count's. With 1,000 the rate is a sixth off.
HORIZON = 240
OWN_SCORES = 10  # alerts' worth of decisions, after which their scores replace a history's


class Goal(ABC):
    """`factor` is k above."""

    @abstractmethod
    def threshold(self, factor: float) -> float: ...

    def decide(self, p: float, factor: float) -> bool:
        """Whether to flag an event."""
        return p > self.threshold(factor)

    @abstractmethod
    def learn(self, p: float, is_positive: bool, weight: float, factor: float) -> None:
        """Take in a labelled event, with the probability that it gets before it is learned."""

    def allow_for_rise(self, log_odds: float) -> None:  # noqa: B027
        """Late labels have raised all scores by so much."""

    def go_on_from(self, old: Self) -> None:  # noqa: B027
        """Take over what a goal of the same kind, with another number, has learned."""


@stored_as("least_cost")
class LeastCost(Goal):
    def __init__(self, miss_cost: float) -> None:
        self.miss_cost = miss_cost

    def threshold(self, factor: float) -> float:
        return 1.0 / ((1.0 + self.miss_cost) * factor)

    def learn(self, p: float, is_positive: bool, weight: float, factor: float) -> None:
        """The calibration is all that it needs."""


@stored_as("best_f")
class BestF(Goal):
    def __init__(self, beta: float) -> None:
        self.beta_squared = beta * beta
        self.hits = HEAD_START / 2
        self.positives = HEAD_START
        self.alerts = HEAD_START

    def threshold(self, factor: float) -> float:
        return self.hits / (self.beta_squared * factor * self.positives + self.alerts)

    def learn(self, p: float, is_positive: bool, weight: float, factor: float) -> None:
        if p > self.threshold(factor):
            self.alerts += weight
            if is_positive:
                self.hits += weight
        if is_positive:
            self.positives += weight
            kept = min(MEMORY / self.positives, 1.0)
            self.hits *= kept
            self.positives *= kept
            self.alerts *= kept

    def go_on_from(self, old: Self) -> None:
        self.hits = old.hits
        self.positives = old.positives
        self.alerts = old.alerts


class Share(Goal):
    """Flags a share of the scores that it is shown."""

    def __init__(self, share: float, horizon: float = 0.0) -> None:
        self.share = share
        self.owed = 0.0
        self.slack = SLACK
        self.size = ceil(max(min(MEMORY / min(share, 1.0 - share), MOST_SCORES), horizon))
        self.stride = 1  # of the scores that are kept, so that those of any horizon fit
        self.recent = array("d")
        self.n_seen = 0
        self.cuts = array("d", [1.0, 0.0])  # the recent scores, from the top, between these two
        self.sort_at = 0
        self.part_seen = 0.0  # of an event, from weights that are not whole

    def threshold(self, factor: float) -> float:
        level = sigmoid(logit(self.share) + sinh(self._debt() / self.slack))
        return self.cuts[round(level * (len(self.cuts) - 1))]

    def go_on_from(self, old: Self) -> None:
        self.recent = old.recent[:]
        self.n_seen = old.n_seen
        self.stride = min(old.stride, ceil(self.size / MOST_SCORES))
        self.owed = old.owed * min(self.slack / old.slack, 1.0)
        self._sort()

    def _debt(self) -> float:
        return self.owed

    def _is_above(self, p: float) -> bool:
        threshold = self.threshold(1.0)
        return p > threshold or (p == threshold and self.owed >= 0.5)  # ties take turns

    def _count(self, p: float) -> bool:
        """Decide on a score, and enter the decision in the ledger."""
        is_flagged = self._is_above(p)
        self.owed += self.share - is_flagged
        self._keep(p)
        return is_flagged

    def _keep(self, p: float) -> None:
        if not self.n_seen % self.stride:
            self.recent.append(p)
        self.n_seen += 1
        if self.n_seen >= self.sort_at:
            self._sort()

    def _sort(self) -> None:
        del self.recent[: -ceil(self.size / self.stride)]
        if len(self.recent) > MOST_SCORES:
            del self.recent[::2]
            self.stride *= 2
        self.cuts = array("d", np.sort(np.append(self.recent, [0.0, 1.0]))[::-1].tobytes())
        self.sort_at = self.n_seen + self.stride * max(len(self.recent) // SORTS, 1)

    def _times(self, weight: float) -> range:
        """How often to count an event of this weight."""
        times, self.part_seen = divmod(self.part_seen + weight, 1.0)
        return range(min(int(times), self.size))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(upgraded_share(state, type(self)))


@stored_as("recall")
class Recall(Share):
    """Counts the positives that are learned. While none come, the quantile goes without the ledger.

    Its debt would be stuck at a chance value, which doubles the error of the recall.
    """

    def __init__(self, share: float) -> None:
        super().__init__(share)
        self.n_expected = 0.0  # positives in the decisions since one was learned

    def _debt(self) -> float:
        return self.owed if self.n_expected < OVERDUE else 0.0

    def decide(self, p: float, factor: float) -> bool:
        is_flagged = self._is_above(p)
        self.n_expected += p
        return is_flagged

    def learn(self, p: float, is_positive: bool, weight: float, factor: float) -> None:
        if is_positive:
            self.n_expected = 0.0
            for _ in self._times(weight):
                self._count(p)


@stored_as("alert_rate")
class AlertRate(Share):
    """Counts its decisions. A history that is only learned gives it a first threshold."""

    def __init__(self, share: float, horizon: int | None = None) -> None:
        n_events = horizon or HORIZON / share
        super().__init__(share, n_events)
        self.most_slack = max(share * n_events / 4, SLACK)
        self.n_decided = 0
        self.n_unlearned = 0  # events that were decided on

    def decide(self, p: float, factor: float) -> bool:
        is_flagged = self._count(p)
        self.n_decided += 1
        self.n_unlearned += 1
        if self.n_decided == ceil(OWN_SCORES / self.share):  # a history may be no fair sample
            del self.recent[: -ceil(self.n_decided / self.stride)]
            self._sort()
        if self.slack < self.most_slack:
            self._widen()
        return is_flagged

    def allow_for_rise(self, log_odds: float) -> None:
        """That is no wave, and a fall is no quiet time. So the past scores move along."""
        scores = np.array(self.recent)
        raised = scores * exp(log_odds)
        self.recent = array("d", (raised / (raised + (1.0 - scores))).tobytes())
        self._sort()

    def _widen(self) -> None:
        """The horizon is no longer than the past, so a young budget cannot run far into debt."""
        self.slack = min(max(self.share * self.n_decided / 4, SLACK), self.most_slack)

    def go_on_from(self, old: Self) -> None:
        self.n_decided = old.n_decided
        self.n_unlearned = old.n_unlearned
        self._widen()
        super().go_on_from(old)

    def learn(self, p: float, is_positive: bool, weight: float, factor: float) -> None:
        if self.n_unlearned:
            self.n_unlearned -= 1
        else:
            for _ in self._times(weight):
                self._keep(p)


GOALS: dict[str, Callable[[float], Goal]] = {
    "f_beta": BestF,
    "miss_cost": LeastCost,
    "alert_rate": AlertRate,
    "recall": Recall,
}
OF_A_BUDGET = ("horizon", "by")


def goal_of(arguments: Mapping[str, Any]) -> Goal:
    """The one of the `GOALS` that is not None, or else the best F1."""
    given = {name: arguments[name] for name in GOALS if arguments[name] is not None}
    if len(given) > 1:
        raise ValueError(f"one threshold can meet only one goal, got {' and '.join(given)}")
    ((name, value),) = (given or {"f_beta": 1.0}).items()
    check_number(value, name)
    if name in ("alert_rate", "recall") and value >= 1:
        raise ValueError(f"{name} is a share, such as 0.05, and must be below 1, got {value!r}")
    if not isinstance(arguments["by"], str | int | None):
        raise TypeError(f"by must be the name of one feature, got {arguments['by']!r:.80}")
    if name == "alert_rate":
        if arguments["horizon"] is not None:
            check_number(arguments["horizon"], "horizon, a number of events,", whole=True)
        return AlertRate(float(value), arguments["horizon"])
    if unused := [option for option in OF_A_BUDGET if arguments[option] is not None]:
        raise ValueError(f"{unused[0]} is for a budget, so it needs alert_rate")
    return GOALS[name](float(value))
