"""Whether the labels are a fair sample: the test for a `Shortage`, in two parts of the stream.

Each part has a harmless double, which must not count.

**The events that were not flagged.** With a default label, only the other classes are expected to
get one, and a very good model misses none of those, even if it does not know that yet. So only the
events near the threshold are compared, as in a regression discontinuity design (Thistlethwaite and
Campbell 1960). Fair labels do not stop at the threshold, however good the model is.

**The classes but for the one whose labels keep coming.** The rare class may just have become rarer,
and then the unlabelled events look like any others. So each of them counts by the log of its
probability for that class over the mean.
"""

import logging
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from streamsample.core.labels import Label
from streamsample.online.platt import logit
from streamsample.service.shortage import PROVEN, RELIEF, Shortage

log = logging.getLogger(__package__)

ONLY_FLAGGED = "only flagged events get labels"
ONLY_ONE_CLASS = "only one class gets labels"
REMEDIES = {
    ONLY_FLAGGED: "review a sample of the others with audit_rate, or give slow labels a min_age",
    ONLY_ONE_CLASS: "give the join a default_label",
}

# Near is within twice the alerts' median distance from the threshold, and within this, in log odds.
WIDEST = 3.0  # without it, a model whose task has become easy is taken for unfair
MEDIAN_STEP = 1.05  # a factor, for each alert
HARMLESS = 0.05  # misses for each catch,
MOST_MISSES = 2.0  # and the most that one catch can show
MEMORY = 50  # events, for the mean probability
_TINY = 1e-12


class Fairness:
    """Is shown each event of the join in its turn. A `y` of None is a label that has not come."""

    def __init__(self, default: Label, state: dict[str, Any]) -> None:
        if state.get("default", default) != default:
            state = {}
        self._default = default
        self._unflagged = Shortage(**state.get("unflagged", {}))
        self._has_audit: bool = state.get("has_audit", False)
        self._threshold: float = state.get("threshold", 0.0)  # as the decisions show it
        self._distance: float = state.get("distance", 0.1)
        self._other_classes = Shortage(**state.get("other_classes", {}))
        self._coming_class: Label = state.get("coming_class")
        self._mean_of_others: float = state.get("mean_of_others", 1.0)
        self._n_in_mean: int = state.get("n_in_mean", 0)
        self.cause = self._proven_cause()
        self.judge()

    def state(self) -> dict[str, Any]:
        return {
            "default": self._default,
            "unflagged": asdict(self._unflagged),
            "has_audit": self._has_audit,
            "threshold": self._threshold,
            "distance": self._distance,
            "other_classes": asdict(self._other_classes),
            "coming_class": self._coming_class,
            "mean_of_others": self._mean_of_others,
            "n_in_mean": self._n_in_mean,
        }

    def note_flag(self, p: float, y: Label, is_flagged: bool, has_audit: bool) -> None:
        """`p` is for the positive class. With an audit, only the reviewed events are shown."""
        if has_audit != self._has_audit:
            self._has_audit = has_audit
            self._unflagged = Shortage()
        most = 1.0
        if self._default is None:
            expected, counts = 1.0, y is not None
        elif has_audit:
            # It finds too few misses to tell, but the cleared ones must be reported alike.
            expected, counts = 1.0 - p, y is not None and (y == self._default or not is_flagged)
        else:
            most = MOST_MISSES
            expected = p * self._is_near_threshold(p, is_flagged)
            counts = y not in (None, self._default)

        test = self._unflagged
        if is_flagged:
            test.expect_in_rest(expected)
            if counts and expected:
                test.count_label_in_rest(most, HARMLESS)
            return
        test.in_part += expected
        if counts:
            test.count_label_in_part()
        elif y is None and test.due:
            test.count_unlabelled()

    def note_unready(self, y: Label) -> None:
        """A model that is not ready flags nothing, so the label cannot have come from an alert."""
        if y not in (None, self._default):
            self._unflagged.count_label_in_part()

    def _is_near_threshold(self, p: float, is_flagged: bool) -> bool:
        distance = logit(p) - self._threshold
        if (distance > 0.0) != is_flagged:
            self._threshold += distance
            distance = 0.0
        is_near = abs(distance) <= min(2 * self._distance, WIDEST)
        if is_flagged:
            step = MEDIAN_STEP if distance > self._distance else 1 / MEDIAN_STEP
            self._distance = max(self._distance * step, 0.01)
        return is_near

    def note_class(self, odds: Mapping[Label, float], y: Label, positive: Label) -> None:
        """`odds` are empty if nothing is known yet, but that the positive class is the rare one."""
        test = self._other_classes
        is_positive = self._coming_class == positive
        total = sum(odds.values())
        of_others = 1.0 - odds.get(self._coming_class, 0.0) / total if total else float(is_positive)
        test.in_part += of_others
        test.in_rest += 1.0 - of_others
        if y is None:
            ratio = (of_others + _TINY) / (self._mean_of_others + _TINY)
            test.count_unlabelled(1.0 if is_positive else math.log(ratio))
        elif y == self._coming_class:  # a burst brings long runs of the positive class
            test.count_label_in_rest(1.0 if is_positive else MOST_MISSES)
        else:
            test.count_label_in_part(RELIEF if total else PROVEN)
            if not test.evidence:
                self._coming_class = y
                self._other_classes = Shortage()
        if of_others < 1.0 and not is_positive:
            self._n_in_mean = min(self._n_in_mean + 1, MEMORY)
            self._mean_of_others += (of_others - self._mean_of_others) / self._n_in_mean

    def judge(self) -> None:
        """Bring `is_in_doubt` and `cause` up to date."""
        self.is_in_doubt = self._unflagged.is_suspected or self._other_classes.is_suspected
        if (self.is_in_doubt or self.cause) and (cause := self._proven_cause()) != self.cause:
            self.cause = cause
            self.warn()
            if not cause:
                log.warning("The labels look fair again, so the model goes on learning")

    def warn(self) -> None:
        if self.cause:
            log.warning("The model is not learning, as %s; %s", self.cause, REMEDIES[self.cause])

    def _proven_cause(self) -> str | None:
        if self._other_classes.is_proven:  # that class is also flagged most, so it comes first
            return ONLY_ONE_CLASS
        return ONLY_FLAGGED if self._unflagged.is_proven else None
